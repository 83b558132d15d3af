//! What a pass is to do, as data that a policy can store and a request can carry.

use std::path::{Path, PathBuf};

use emberkv_api::{AtPath, Result, RowAccessor, RowWriter, SaveTarget};
use serde::{Deserialize, Serialize};

use super::manifest::Id;
use crate::store::Shared;
use crate::table::Meta;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Plan<S> {
    /// The day, and whether it is forced.
    pub day: Option<(u32, bool)>,
    pub shrink: bool,
    pub save: Option<(S, PathBuf)>,
    #[serde(flatten)]
    pub output: Output,
    pub rate: Option<u64>,
    pub dry_run: bool,
}

impl<S> Default for Plan<S> {
    fn default() -> Self {
        Self {
            day: None,
            shrink: false,
            save: None,
            output: Output::default(),
            rate: None,
            dry_run: false,
        }
    }
}

impl<S> Plan<S> {
    pub fn try_map<T, E>(self, map: impl FnOnce(S) -> Result<T, E>) -> Result<Plan<T>, E> {
        let Self { day, shrink, save, output, rate, dry_run } = self;
        let save = save.map(|(kind, to)| map(kind).map(|kind| (kind, to))).transpose()?;
        Ok(Plan { day, shrink, save, output, rate, dry_run })
    }

    /// Makes it mean the same in a process with another working directory.
    pub fn anchor(&mut self) -> Result<()> {
        self.save
            .iter_mut()
            .try_for_each(|(_, to)| std::path::absolute(&to).at(to).map(|full| *to = full))
    }
}

/// How the caller wants a save's files written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Output {
    pub format: Option<String>,
    pub precision: Option<String>,
    pub servers: u32,
}

impl Default for Output {
    fn default() -> Self {
        Self { format: None, precision: None, servers: 1 }
    }
}

impl Output {
    pub(super) fn writer<'a, A: RowAccessor>(
        &self,
        accessor: &'a A,
        kind: &A::Save,
        [dir, named]: [&Path; 2],
        meta: &Meta,
        store: &Shared,
    ) -> Result<Box<dyn RowWriter + 'a>> {
        let (mut to, origin) = (
            SaveTarget::new(dir, meta.clock, store.budget.buffer_memory()),
            String::from(Id(meta.id)),
        );
        (to.named, to.origin, to.servers) = (named, &origin, self.servers);
        (to.format, to.precision) = (self.format.as_deref(), self.precision.as_deref());
        accessor.writer(kind, &to)
    }
}
