//! What parts of a frame tell about its columns. Summaries merge in any order to the same result.

use emberkv_api::{Bytes, Error, Result, Value};
use emberkv_matrix::files::numbers;
use serde::{Deserialize, Serialize};

use super::dictionary::Dictionary;
use super::encoder::{Learnt, Tokens};
use super::quantiles::Quantiles;
use super::spec::{Coding, Impute, Step};
use super::stage::stage;
use super::sum::ExactSum;
use super::{Encoder, Plan};
use crate::Frame;
use crate::input::Chunk;

/// A rectangle of a larger frame.
#[derive(Clone, Copy, Debug)]
pub struct Part<'a> {
    /// Its cells.
    pub frame: &'a Frame,
    /// The rows above it.
    pub top: usize,
    /// The columns to the left of it.
    pub left: usize,
}

impl Part<'_> {
    pub(super) fn chunk(&self, plan: &Plan) -> Result<(Chunk, std::ops::Range<usize>)> {
        let cols = self.left..self.left + self.frame.columns.len();
        if cols.end > plan.cols() {
            return Err(Error::bad_input(format!(
                "a part ends at column {}, and the frame has {}",
                cols.end,
                plan.cols()
            )));
        }
        Ok((Chunk::Frame(self.frame.clone(), self.top), cols))
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct ColumnSummary {
    tokens: Dictionary,
    /// For each token, a number that orders its first appearance, and its count if a mode is wanted.
    firsts: Vec<u64>,
    counts: Vec<u64>,
    range: Option<(f64, f64)>,
    sum: ExactSum,
    quantiles: Quantiles,
}

/// What some parts tell about each column. It turns into bytes as a [`Value`].
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Summary(pub(super) Vec<ColumnSummary>);

impl ColumnSummary {
    /// Stages a column into `out`, and takes it in. `first` orders its first row among all others.
    pub fn add(
        &mut self,
        (chunk, col, first): (&Chunk, usize, u64),
        step: &Step,
        room: usize,
        out: &mut [f64],
    ) -> Result<()> {
        let is_numeric = !matches!(step.coding, Coding::Recode | Coding::Hash(_));
        let mut stage_as = |coding, out: &mut [f64]| {
            stage(chunk, col, (coding, None), out, |texts, _, out| {
                for row in self.tokens.find_short(texts, out) {
                    let id = self.tokens.insert(&texts.bytes, texts.spans[row].clone());
                    if id == self.firsts.len() {
                        self.firsts.push(first + row as u64);
                    }
                    out[row] = f64::from(id as u32);
                }
            })
        };
        stage_as(step.coding, out)?;
        // Imputing may need a view of the cells that the coding does not.
        let other = match step.impute {
            Some(Impute::Mean) if !is_numeric => Some(Coding::Number),
            Some(Impute::Mode) if step.coding != Coding::Recode => Some(Coding::Recode),
            _ => None,
        };
        let mut view = vec![0.0; other.map_or(0, |_| out.len())];
        other.map(|coding| stage_as(coding, &mut view)).transpose()?;
        fn present(values: &[f64]) -> impl Iterator<Item = f64> {
            values.iter().copied().filter(|value| !value.is_nan())
        }
        let for_impute = present(if other.is_some() { &view } else { out });
        match step.impute {
            Some(Impute::Mean) => for_impute.for_each(|value| self.sum.add(value)),
            Some(Impute::Mode) => {
                self.counts.resize(self.firsts.len(), 0);
                for_impute.for_each(|id| self.counts[id as usize] += 1);
            }
            _ => {}
        }
        if let Coding::EquiWidth(bins) | Coding::EquiHeight(bins) = step.coding {
            // A NaN is neither, and so is left out.
            let extend = |(low, high): (f64, f64), &value: &f64| {
                (if value < low { value } else { low }, if value > high { value } else { high })
            };
            let (low, high) = out.iter().fold((f64::INFINITY, f64::NEG_INFINITY), extend);
            self.widen((low <= high).then_some((low + 0.0, high + 0.0)));
            if step.coding == Coding::EquiHeight(bins) {
                self.quantiles.add(present(out), room.max(8 * bins));
            }
        }
        Ok(())
    }

    fn widen(&mut self, other: Option<(f64, f64)>) {
        self.range =
            self.range.into_iter().chain(other).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    }

    /// Takes in `other`, and returns the ids that its tokens now have.
    pub fn merge(&mut self, other: Self) -> Vec<u32> {
        self.widen(other.range);
        self.sum.merge(&other.sum);
        self.quantiles.merge(other.quantiles);
        let adopt = |(theirs, &first): (usize, &u64)| {
            let id = self.tokens.adopt(&other.tokens, theirs);
            match self.firsts.get_mut(id) {
                Some(own) => *own = first.min(*own),
                None => self.firsts.push(first),
            }
            if let Some(count) = other.counts.get(theirs) {
                self.counts.resize(self.firsts.len(), 0);
                self.counts[id] += count;
            }
            id as u32
        };
        other.firsts.iter().enumerate().map(adopt).collect()
    }

    /// What the encoder needs, or else a blank summary for another reading of the column.
    pub fn learn(self, step: &Step) -> Result<Learnt, Box<Self>> {
        let edges = match (step.coding, self.range) {
            (Coding::EquiWidth(_), Some((low, high))) if low == high => vec![low, high],
            (Coding::EquiWidth(bins), Some((low, high))) => {
                (0..=bins).map(|at| low + at as f64 * (high - low) / bins as f64).collect()
            }
            (Coding::EquiHeight(bins), Some((low, _))) => {
                let uppers = self
                    .quantiles
                    .edges(bins)
                    .map_err(|quantiles| Self { quantiles, ..Self::default() })?;
                [vec![low], uppers].concat()
            }
            _ => Vec::new(),
        };
        let impute = step.impute.as_ref().and_then(|impute| match impute {
            Impute::Constant(text) => Some(text.clone()),
            Impute::Mean => self.sum.mean().map(numbers::text),
            Impute::Mode => {
                let most = (0..self.counts.len())
                    .max_by_key(|&id| (self.counts[id], std::cmp::Reverse(self.firsts[id])));
                most.map(|id| self.tokens.text(id).into_owned())
            }
        });
        let mut order: Vec<_> =
            self.firsts.into_iter().zip(0u32..).filter(|_| step.coding == Coding::Recode).collect();
        order.sort();
        let tokens = if order.is_empty() {
            Tokens::default()
        } else {
            Tokens::new(self.tokens, order.into_iter().map(|(_, id)| id).collect())
        };
        Ok(Learnt { tokens, edges, impute })
    }
}

impl Summary {
    /// Takes in what other parts tell.
    pub fn merge(&mut self, other: Self) {
        self.0.resize_with(self.0.len().max(other.0.len()), Default::default);
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| drop(own.merge(other)));
    }
}

impl Value for Summary {
    const KIND: &'static str = "summary";

    fn to_bytes(&self) -> Result<Bytes> {
        rmp_serde::to_vec(self).map(Bytes::from).map_err(Error::bad_input)
    }

    fn from_bytes(bytes: Bytes) -> Result<Self> {
        let summary: Self = rmp_serde::from_slice(&bytes).map_err(Error::bad_input)?;
        let is_sound = |column: &ColumnSummary| {
            column.firsts.len() == column.tokens.len() && column.counts.len() <= column.firsts.len()
        };
        if summary.0.iter().all(is_sound) {
            Ok(summary)
        } else {
            Err(Error::bad_input("it is not a summary"))
        }
    }
}

impl Plan {
    /// What one part tells. A column that is binned by height has all its values in it.
    pub fn summarise(&self, part: Part<'_>) -> Result<Summary> {
        let ((chunk, cols), mut staged) = (part.chunk(self)?, vec![0.0; part.frame.rows]);
        let mut summary = Summary(vec![ColumnSummary::default(); self.cols()]);
        for col in cols {
            summary.0[col].add(
                (&chunk, col - part.left, part.top as u64),
                &self.steps[col],
                usize::MAX,
                &mut staged,
            )?;
        }
        Ok(summary)
    }

    /// The encoder that the merged summaries of all parts lead to.
    pub fn learn(&self, mut summary: Summary) -> Result<Encoder> {
        summary.0.resize_with(self.cols(), Default::default);
        let learn = |(column, step): (ColumnSummary, _)| {
            column.learn(step).map_err(|_| Error::bad_input("it is not a whole summary"))
        };
        Encoder::of(
            self.clone(),
            summary.0.into_iter().zip(&self.steps).map(learn).collect::<Result<_>>()?,
        )
    }
}
