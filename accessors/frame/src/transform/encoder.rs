//! What has been learnt about a frame's columns, and its form as a metadata frame.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use emberkv_api::{Error, Result};
use emberkv_matrix::files::{numbers, quote};

use super::dictionary::Dictionary;
use super::spec::{Coding, Impute};
use super::{Plan, Spec, stage};
use crate::frame::Names;
use crate::{Column, Field, Frame, Type, Writer};

const MARK: &str = "·";

#[derive(Default)]
pub(super) struct Tokens {
    pub dictionary: Dictionary,
    /// The id of the token of each code, and the code of each id.
    pub ids: Vec<u32>,
    pub codes: Vec<u32>,
    texts: OnceLock<Column>,
}

impl Tokens {
    pub fn new(dictionary: Dictionary, ids: Vec<u32>) -> Self {
        let mut codes = vec![0; ids.len()];
        (1..).zip(&ids).for_each(|(code, &id)| codes[id as usize] = code);
        Self { dictionary, ids, codes, texts: OnceLock::new() }
    }

    /// The tokens in order of code, and then a missing cell.
    pub fn texts(&self) -> &Column {
        let tokens = self.ids.iter().map(|&id| self.dictionary.text(id as usize));
        self.texts.get_or_init(|| Column::of_texts(tokens.chain(["".into()])))
    }

    #[inline(always)]
    pub fn code(&self, text: &[u8], span: std::ops::Range<usize>) -> f64 {
        self.dictionary.find(text, span).map_or(f64::NAN, |id| self.codes[id].into())
    }

    /// The id of `1` for `1.0`, and the reverse. pandas turns integers into floats once one is missing.
    pub fn twin(&self, text: &[u8]) -> Option<usize> {
        let (whole, mut twin) = (
            crate::column::integer(text).or_else(|| {
                numbers::parse(text)
                    .filter(|number| number.fract() == 0.0)
                    .map(|number| number as i128)
            })?,
            Vec::new(),
        );
        match text.contains(&b'.') {
            true => twin.extend(whole.to_string().bytes()),
            false if whole as f64 as i128 == whole => numbers::write(whole as f64, &mut twin),
            false => return None,
        }
        self.dictionary.find(&twin, 0..twin.len())
    }
}

#[derive(Default)]
pub(super) struct Learnt {
    pub tokens: Tokens,
    /// The lower edge of the first bin, and the upper edge of each.
    pub edges: Vec<f64>,
    pub impute: Option<String>,
}

impl Learnt {
    /// Its tokens or bins.
    fn len(&self) -> usize {
        self.tokens.ids.len() + self.edges.len().saturating_sub(1)
    }
}

/// A plan with all that it needs to turn frames into matrices and back. Clones share it.
#[derive(Clone)]
pub struct Encoder {
    pub(super) plan: Plan,
    pub(super) learnt: Arc<[Learnt]>,
    /// For each column, the staged value that replaces a NaN.
    pub(super) fills: Vec<f64>,
    /// Where each column starts in the matrix, and the matrix's width.
    pub(super) starts: Vec<usize>,
}

impl Encoder {
    pub(super) fn of(plan: Plan, learnt: Vec<Learnt>) -> Result<Self> {
        let (mut fills, mut starts) = (Vec::new(), vec![0]);
        for (col, (step, Learnt { tokens, edges, impute })) in
            plan.steps.iter().zip(&learnt).enumerate()
        {
            if edges.iter().any(|edge| {
                edge.is_nan() || matches!(step.coding, Coding::EquiWidth(_)) && edge.is_infinite()
            }) {
                return Err(
                    plan.error(col, "an infinite range cannot be cut into bins of equal width")
                );
            }
            let fill = |text: &[u8]| match step.coding {
                Coding::Recode => Some(tokens.code(text, 0..text.len()))
                    .filter(|code| !code.is_nan())
                    .or_else(|| {
                        tokens
                            .twin(text)
                            .filter(|_| plan.types[col].is_number())
                            .map(|id| tokens.codes[id].into())
                    })
                    .ok_or("has no code"),
                Coding::Hash(buckets) => stage::bucket(text, plan.types[col], buckets)
                    .ok_or("is not of the column's type"),
                _ => stage::number(text).map_err(|_| "is not a number"),
            };
            let refuse = |text, cause| {
                plan.error(col, format_args!("the value to impute, {}, {cause}", quote(text)))
            };
            let text = impute.as_deref().filter(|_| step.impute.is_some()).map(str::as_bytes);
            fills.push(
                text.map_or(Ok(f64::NAN), |text| fill(text).map_err(|cause| refuse(text, cause)))?,
            );
            let codes = match step.coding {
                Coding::Hash(buckets) => buckets as usize,
                _ => tokens.ids.len() + edges.len().saturating_sub(1),
            };
            starts.push(starts[col] + if step.dummycode { codes.max(1) } else { 1 });
        }
        emberkv_matrix::Op::Fill((0, starts[plan.cols()]), 0.0).shape(&[])?;
        Ok(Self { plan, learnt: learnt.into(), fills, starts })
    }

    /// The encoder that `spec` and a metadata frame describe, for frames like `head`. A spec by name
    /// finds metadata columns by name, if they have any, and keeps their order if it needs them all.
    pub fn new(spec: &Spec, metadata: &Frame, head: &Frame) -> Result<Self> {
        let (by_name, own) = (spec.has_names() && metadata.has_names(), Names::of(&head.fields));
        let order: Result<Vec<_>> =
            metadata.fields.iter().map(|field| own.find(&field.name)).collect();
        let plan = match order.ok().filter(|order| by_name && order.len() == head.fields.len()) {
            Some(order) => {
                let (fields, types): (_, Vec<_>) = order
                    .iter()
                    .map(|&col| (head.fields[col].clone(), head.columns[col].kind()))
                    .unzip();
                spec.plan(&Frame::empty(fields, &types)?)?
            }
            None => spec.plan(head)?,
        };
        let names = Names::of(&metadata.fields);
        if !by_name && metadata.columns.len() != plan.cols() {
            let counts = (plan.cols(), metadata.columns.len());
            return Err(Error::bad_input(format!(
                "the frame has {} columns, and the metadata has {}",
                counts.0, counts.1
            )));
        }
        let place = |col: usize| if by_name { names.find(&plan.fields[col].name) } else { Ok(col) };
        let columns = (0..plan.cols())
            .map(|col| place(col).map(|at| (&metadata.fields[at], &metadata.columns[at])));
        let columns: Vec<_> = columns
            .collect::<Result<_>>()
            .map_err(|cause| Error::bad_input(format!("the metadata: {cause}")))?;
        Self::of_columns(plan, &columns)
    }

    /// The same from the metadata of each column of `plan`.
    pub fn of_columns(plan: Plan, metadata: &[(&Field, &Column)]) -> Result<Self> {
        let read = |(col, (field, column)): (usize, &(&Field, &Column))| {
            read_column(&plan, col, field, column).map_err(|cause| {
                Error::bad_input(format!("the metadata: {}", plan.error(col, cause)))
            })
        };
        let learnt = metadata.iter().enumerate().map(read).collect::<Result<_>>()?;
        Self::of(plan, learnt)
    }

    /// A frame with no rows, like those that it takes.
    pub fn head(&self) -> Result<Frame> {
        Frame::empty(self.plan.fields.to_vec(), &self.plan.types)
    }

    /// The columns of the matrix.
    pub fn width(&self) -> usize {
        self.starts[self.plan.cols()]
    }

    /// Where each column of the frame starts in the matrix, and last the matrix's width.
    pub fn starts(&self) -> &[usize] {
        &self.starts
    }

    /// A name for each column of the matrix. A dummycoded one is `name_token` or `name_number`.
    pub fn names(&self) -> Vec<String> {
        let of_column = |col: usize| {
            let (name, tokens) = (&self.plan.fields[col].name, &self.learnt[col].tokens);
            (0..self.starts[col + 1] - self.starts[col]).map(move |at| match tokens.ids.get(at) {
                _ if !self.plan.steps[col].dummycode => name.clone(),
                Some(&id) => format!("{name}_{}", tokens.dictionary.text(id as usize)),
                None => format!("{name}_{}", at + 1),
            })
        };
        (0..self.plan.cols()).flat_map(of_column).collect()
    }

    /// What it has learnt, as SystemDS's metadata frame.
    pub fn metadata(&self) -> Result<Frame> {
        self.metadata_of(0..self.plan.cols())
    }

    /// The same for some of its columns.
    pub fn metadata_of(&self, cols: Range<usize>) -> Result<Frame> {
        self.metadata_block(0..self.metadata_rows(cols.clone()), cols)
    }

    /// Writes its metadata frame, a block at a time.
    pub fn write_metadata(&self, path: &Path, format: Option<&str>) -> Result<()> {
        let (cols, height) =
            (0..self.plan.cols(), (crate::input::PIECE_CELLS / self.plan.cols().max(1)).max(16));
        let (rows, mut writer) = (
            self.metadata_rows(cols.clone()),
            Writer::create(path, format, &self.metadata_block(0..0, cols.clone())?)?,
        );
        for top in (0..rows).step_by(height) {
            writer.add(&self.metadata_block(top..rows.min(top + height), cols.clone())?)?;
        }
        writer.finish().map(drop)
    }

    fn metadata_rows(&self, cols: Range<usize>) -> usize {
        self.learnt[cols].iter().map(Learnt::len).max().unwrap_or(0).max(1)
    }

    fn metadata_block(&self, span: Range<usize>, cols: Range<usize>) -> Result<Frame> {
        let (rows, len) = (span.len(), |col: usize| self.learnt[col].len());
        let column = |col: usize| {
            let (Learnt { tokens, edges, impute }, coding) =
                (&self.learnt[col], self.plan.steps[col].coding);
            let (mut text, mut ends) = (Vec::new(), vec![0]);
            for at in span.start..span.end.min(len(col)) {
                match tokens.ids.get(at) {
                    Some(&id) => text.extend_from_slice(tokens.dictionary.token(id as usize)),
                    None => numbers::write(edges[at], &mut text),
                }
                text.extend(MARK.bytes());
                if edges.is_empty() {
                    numbers::write_whole(at + 1, &mut text)
                } else {
                    numbers::write(edges[at + 1], &mut text)
                }
                ends.push(text.len());
            }
            if let (Coding::Hash(buckets), true) = (coding, span.contains(&0)) {
                numbers::write_whole(buckets, &mut text);
                ends.push(text.len());
            }
            ends.resize(rows + 1, text.len());
            let distinct =
                (!matches!(coding, Coding::Number | Coding::Hash(_))).then_some(len(col) as u64);
            let cells =
                Column::parse(Type::String, ends.windows(2).map(|ends| &text[ends[0]..ends[1]]));
            (
                Field {
                    name: self.plan.fields[col].name.clone(),
                    distinct,
                    impute: impute.clone(),
                },
                cells.expect("tokens are text"),
            )
        };
        let (fields, columns): (Vec<_>, _) = cols.map(column).unzip();
        Frame::new(fields, columns)
    }
}

fn read_column(plan: &Plan, col: usize, field: &Field, column: &Column) -> Result<Learnt, String> {
    let (step, texts) = (&plan.steps[col], column.texts());
    let cells: Vec<_> = texts.iter().flatten().filter(|cell| !cell.is_empty()).collect();
    let refuse = |cell: &str, form: &str| {
        format!("{} is not {form}; is it of this spec?", quote(cell.as_bytes()))
    };
    let mut learnt = Learnt { impute: field.impute.clone(), ..Learnt::default() };
    match step.coding {
        Coding::Number if field.distinct.is_some() || !cells.is_empty() => {
            return Err("it was learnt with a step that the spec lacks".to_owned());
        }
        Coding::Number => {}
        Coding::Hash(buckets) if cells == [buckets.to_string()] => {}
        Coding::Hash(buckets) => {
            return Err(refuse(cells.first().unwrap_or(&""), &format!("the K of {buckets}")));
        }
        _ if cells.is_empty() && field.distinct.is_none() => {
            return Err("it has no tokens or bins; is it of this spec?".to_owned());
        }
        Coding::Recode => {
            let (mut dictionary, mut ids) = (Dictionary::default(), vec![u32::MAX; cells.len()]);
            for (id, cell) in cells.iter().enumerate() {
                let parts = cell.rsplit_once(MARK).filter(|(token, _)| !token.is_empty());
                let slot = parts.and_then(|(token, code)| {
                    Some((token, ids.get_mut(code.parse::<usize>().ok()?.checked_sub(1)?)?))
                });
                match slot {
                    Some((token, slot))
                        if *slot == u32::MAX
                            && dictionary.insert(cell.as_bytes(), 0..token.len()) == id =>
                    {
                        *slot = id as u32
                    }
                    _ => {
                        return Err(refuse(
                            cell,
                            &format!(
                                "a new token, {MARK} and a new code from 1 to {}",
                                cells.len()
                            ),
                        ));
                    }
                }
            }
            learnt.tokens = Tokens::new(dictionary, ids);
        }
        Coding::EquiWidth(_) | Coding::EquiHeight(_) => {
            for cell in cells {
                let edges = cell.split_once(MARK).and_then(|(low, high)| {
                    numbers::parse(low.as_bytes()).zip(numbers::parse(high.as_bytes()))
                });
                let follows = |&(low, high): &(f64, f64)| {
                    low <= high && learnt.edges.last().is_none_or(|&last| last <= high)
                };
                let (low, high) = edges
                    .filter(follows)
                    .ok_or_else(|| refuse(cell, "the edges of the next bin"))?;
                learnt
                    .edges
                    .extend(learnt.edges.is_empty().then_some(low).into_iter().chain([high]));
            }
        }
    }
    learnt.impute = match &step.impute {
        Some(Impute::Constant(text)) => learnt.impute.or(Some(text.clone())),
        // Text files cannot tell this token from no value.
        Some(Impute::Mode) => learnt.impute.or(learnt
            .tokens
            .dictionary
            .find(b"null", 0..4)
            .map(|_| "null".to_owned())),
        _ => learnt.impute,
    };
    Ok(learnt)
}
