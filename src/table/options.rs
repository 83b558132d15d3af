//! Matches the accessor that a caller brings to the one that a table was stored with.

use std::sync::Arc;

use emberkv_api::{Clock, Configured, Error, Options, Result, RowAccessor};

use super::image::{Cold, Image, Meta};
use super::{Reviser, Revision, Settings};
use crate::process::random_id;
use crate::rows::SHARDS;

impl Image {
    /// A row table with no rows.
    pub fn empty_rows<A: RowAccessor>(accessor: &A) -> Result<Self> {
        let widths = accessor.widths();
        let rising = widths.is_sorted_by(|a, b| a < b) && !widths.contains(&0);
        if !(rising && (1..=6).contains(&widths.len())) {
            return Err(Error::bad_input(format!(
                "the {} accessor needs one to six rising widths above 0, not {widths:?}",
                A::NAME
            )));
        }
        if accessor.pull_width() == 0 || accessor.push_width() == 0 {
            return Err(Error::bad_input(format!(
                "the {} accessor has an empty pull or push",
                A::NAME
            )));
        }
        let mut image = Self::empty(accessor);
        (image.meta.widths, image.meta.typical_head) =
            (widths, accessor.typical_head().map(f32::to_bits));
        image.shards = vec![Cold::default(); SHARDS];
        Ok(image)
    }

    /// A keyed table with no values.
    pub fn empty<A: Configured>(accessor: &A) -> Self {
        let meta = Meta {
            id: random_id(),
            accessor: A::NAME.to_owned(),
            version: A::VERSION,
            options: accessor.options(),
            widths: Vec::new(),
            typical_head: [0; 8],
            salt: random_id(),
            clock: Clock::default(),
            mark: None,
            job: None,
            stamp: random_id(),
            batches: 0,
            saves: 0,
            last_delta: None,
            last_changes: None,
            needs_base: false,
            imported: Default::default(),
            revision: None,
            ahead: None,
            policies: Default::default(),
            passes: Vec::new(),
        };
        Self { meta, shards: Vec::new(), values: Default::default() }
    }
}

impl Meta {
    /// The accessor with the stored options, overridden by `chosen` where the data allows that.
    pub fn accessor<A: Configured>(&self, table: &str, chosen: &Options) -> Result<A> {
        if self.accessor != A::NAME {
            let stored = &self.accessor;
            return Err(Error::bad_input(format!(
                "table `{table}` has the {stored} accessor, not {}",
                A::NAME
            )));
        }
        if self.version != A::VERSION {
            return Err(Error::Version(format!(
                "table `{table}` has layout {} of the {} accessor, and this program reads layout {}",
                self.version,
                A::NAME,
                A::VERSION
            )));
        }
        let accessor = A::from_options(&self.options.clone().overlaid(chosen))?;
        let options = accessor.options();
        for name in A::FIXED {
            if let (Some(stored), Some(asked)) = (self.options.get(name), options.get(name))
                && stored != asked
            {
                return Err(Error::bad_input(format!(
                    "table `{table}` was made with {name} = {stored}, which cannot change to \
                     {asked}; leave the option out, or make a new table"
                )));
            }
        }
        Ok(accessor)
    }

    /// What a frozen row has to go through when it is read.
    pub fn reviser<A: RowAccessor>(&self) -> Result<Option<Reviser>> {
        self.revision.as_ref().map(Revision::reviser::<A>).transpose()
    }

    /// Fails unless `accessor` has the widths that the table's rows do.
    pub fn check_widths(&self, table: &str, accessor: &impl RowAccessor) -> Result<()> {
        if accessor.widths() != self.widths {
            return Err(Error::bad_input(format!(
                "table `{table}` has rows of {:?} words, and these options give {:?}",
                self.widths,
                accessor.widths()
            )));
        }
        Ok(())
    }
}

impl Settings {
    /// That of `meta`, built once.
    #[inline]
    pub fn reviser<A: RowAccessor>(&mut self) -> Result<Option<Reviser>> {
        if self.reviser.is_none() {
            self.reviser = self.meta.reviser::<A>()?;
        }
        Ok(self.reviser.clone())
    }

    /// The revision of a pass that failed, while the rows that it drops are still counted.
    pub fn unsettled(&self) -> Option<&Revision> {
        self.meta.revision.as_ref().filter(|_| self.underway.is_none() && !self.is_counted)
    }

    /// The accessor in force.
    pub fn accessor<A: Configured>(&mut self, table: &str) -> Result<Arc<A>> {
        if let Some(Ok(accessor)) = self.accessor.clone().map(|any| any.downcast()) {
            return Ok(accessor);
        }
        let accessor = Arc::new(self.meta.accessor::<A>(table, &Options::new())?);
        self.accessor = Some(accessor.clone());
        Ok(accessor)
    }
}
