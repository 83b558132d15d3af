//! A transform spec, and what it asks of each column of a frame.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use emberkv_api::{AtPath, Error, Result, choose, open_text};
use serde::Deserialize;
use serde_json::Value;

use crate::frame::Names;
use crate::{Field, Frame, Type};

const MOST_BINS: usize = 1_000_000;

/// SystemDS's JSON description of how to encode a frame.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Spec {
    ids: bool,
    recode: Vec<Value>,
    dummycode: Vec<Value>,
    hash: Vec<Value>,
    omit: Vec<Value>,
    #[serde(rename = "K")]
    buckets: Option<u32>,
    bin: Vec<BinEntry>,
    impute: Vec<ImputeEntry>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct BinEntry {
    #[serde(rename = "name", alias = "id")]
    column: Value,
    method: String,
    numbins: Option<usize>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct ImputeEntry {
    #[serde(rename = "name", alias = "id")]
    column: Value,
    method: String,
    value: Option<Value>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Coding {
    #[default]
    Number,
    Recode,
    Hash(u32),
    EquiWidth(usize),
    EquiHeight(usize),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Impute {
    Mean,
    Mode,
    Constant(String),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Step {
    pub coding: Coding,
    pub impute: Option<Impute>,
    pub dummycode: bool,
    pub omit: bool,
}

/// A spec as it applies to the columns of one frame.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(super) fields: Arc<[Field]>,
    pub(super) types: Vec<Type>,
    pub(super) steps: Vec<Step>,
}

impl Spec {
    /// The spec in some JSON.
    pub fn parse(json: &str) -> Result<Self> {
        serde_json::from_str(json).map_err(|cause| Error::bad_input(format!("the spec: {cause}")))
    }

    /// The spec in a file.
    pub fn read(path: &Path) -> Result<Self> {
        let mut json = Vec::new();
        open_text(File::open(path).at(path)?, path)?
            .take(64 << 20)
            .read_to_end(&mut json)
            .at(path)?;
        serde_json::from_slice(&json)
            .map_err(|cause| Error::bad_input(format!("{}: {cause}", path.display())))
    }

    /// Whether it names any column, so that a CSV file needs a header.
    pub fn has_names(&self) -> bool {
        let lists = [&self.recode, &self.dummycode, &self.hash, &self.omit];
        !self.ids
            && (lists.iter().any(|list| !list.is_empty())
                || !self.bin.is_empty()
                || !self.impute.is_empty())
    }

    /// What it asks of each column of frames like `head`.
    pub fn plan(&self, head: &Frame) -> Result<Plan> {
        let steps = self
            .steps(&head.fields)
            .map_err(|cause| Error::bad_input(format!("the spec: {cause}")))?;
        Ok(Plan { fields: Arc::clone(&head.fields), types: head.types(), steps })
    }

    fn steps(&self, fields: &[Field]) -> Result<Vec<Step>> {
        let (names, mut steps) = (Names::of(fields), vec![Step::default(); fields.len()]);
        let find = |column: &Value| match (self.ids, column) {
            (false, Value::String(name)) => names.find(name),
            (false, other) => Err(Error::bad_input(format!(
                "{other} is not a name; to number columns, add \"ids\": true"
            ))),
            (true, id) => {
                let at = id
                    .as_u64()
                    .and_then(|id| usize::try_from(id).ok()?.checked_sub(1))
                    .filter(|&at| at < fields.len());
                at.ok_or_else(|| {
                    Error::bad_input(format!("column {id} is not from 1 to {}", fields.len()))
                })
            }
        };
        let refuse = |at: usize, cause: &str| {
            Error::bad_input(format!("column `{}` {cause}", fields[at].name))
        };
        let mut codings = Vec::from_iter(self.recode.iter().map(|column| (column, Coding::Recode)));
        for column in &self.hash {
            let buckets = self.buckets.filter(|&buckets| (1..=i32::MAX as u32).contains(&buckets));
            codings.push((
                column,
                Coding::Hash(
                    buckets
                        .ok_or_else(|| Error::bad_input("hash needs a K from 1 to 2147483647"))?,
                ),
            ));
        }
        for BinEntry { column, method, numbins } in &self.bin {
            let bins = Some(numbins.unwrap_or(1)).filter(|bins| (1..=MOST_BINS).contains(bins));
            let bins = bins.ok_or_else(|| {
                Error::bad_input(format!("numbins must be from 1 to {MOST_BINS}"))
            })?;
            let methods = [
                ("equi-width", Coding::EquiWidth(bins)),
                ("equi-height", Coding::EquiHeight(bins)),
            ];
            codings.push((column, choose("method", &method.to_lowercase(), methods)?));
        }
        for (column, coding) in codings {
            let at = find(column)?;
            if ![Coding::Number, coding].contains(&std::mem::replace(&mut steps[at].coding, coding))
            {
                return Err(refuse(at, "has more than one of recode, bin and hash"));
            }
        }
        for column in &self.dummycode {
            let step = &mut steps[find(column)?];
            (step.dummycode, step.coding) =
                (true, if step.coding == Coding::Number { Coding::Recode } else { step.coding });
        }
        self.omit.iter().try_for_each(|column| find(column).map(|at| steps[at].omit = true))?;
        for ImputeEntry { column, method, value } in &self.impute {
            let text = value
                .as_ref()
                .map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned));
            let methods = [
                ("global_mean", Some(Impute::Mean)),
                ("global_mode", Some(Impute::Mode)),
                ("constant", text.map(Impute::Constant)),
            ];
            let at = find(column)?;
            let impute = choose("method", &method.to_lowercase(), methods)?
                .ok_or_else(|| refuse(at, "has a constant with no value"))?;
            if steps[at].impute.replace(impute).is_some() {
                return Err(refuse(at, "is imputed twice"));
            }
        }
        Ok(steps)
    }
}

impl Plan {
    /// The number of columns.
    pub fn cols(&self) -> usize {
        self.steps.len()
    }

    /// All that decides what is learnt about a column and how it is staged, apart from its cells.
    pub fn learning(&self, col: usize) -> String {
        format!(
            "{} {:?} {:?}",
            self.types[col].name(),
            self.steps[col].coding,
            self.steps[col].impute
        )
    }

    /// All that it asks of a column.
    pub fn step(&self, col: usize) -> String {
        format!("{} {} {}", self.learning(col), self.steps[col].dummycode, self.steps[col].omit)
    }

    pub(super) fn error(&self, col: usize, cause: impl std::fmt::Display) -> Error {
        Error::bad_input(format!("column `{}`: {cause}", self.fields[col].name))
    }
}
