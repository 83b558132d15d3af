//! Matches the accessor that a caller brings to the one that a table was stored with.

use std::sync::Arc;

use emberkv_api::{Clock, Error, Options, Result, RowAccessor};

use super::hash::SHARDS;
use super::image::{Cold, Image, Meta};
use super::table::Settings;

impl Image {
    /// A table with no rows.
    pub fn empty<A: RowAccessor>(accessor: &A) -> Result<Self> {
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
        let meta = Meta {
            id: fastrand::u64(..),
            accessor: A::NAME.to_owned(),
            version: A::VERSION,
            options: accessor.options(),
            widths,
            typical_head: accessor.typical_head().map(f32::to_bits),
            salt: fastrand::u64(..),
            clock: Clock::default(),
            mark: None,
            job: None,
            batches: 0,
            saves: 0,
            last_delta: None,
            last_changes: None,
            imported: Default::default(),
        };
        Ok(Self { meta, shards: vec![Cold::default(); SHARDS] })
    }
}

impl Meta {
    /// The accessor with the stored options, overridden by `chosen` where the data allows that.
    pub fn accessor<A: RowAccessor>(&self, table: &str, chosen: &Options) -> Result<A> {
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
        if accessor.widths() != self.widths {
            return Err(Error::bad_input(format!(
                "table `{table}` has rows of {:?} words, and these options give {:?}",
                self.widths,
                accessor.widths()
            )));
        }
        Ok(accessor)
    }
}

impl Settings {
    /// The accessor in force.
    pub fn accessor<A: RowAccessor>(&mut self, table: &str) -> Result<Arc<A>> {
        if let Some(Ok(accessor)) = self.accessor.clone().map(|any| any.downcast()) {
            return Ok(accessor);
        }
        let accessor = Arc::new(self.meta.accessor::<A>(table, &Options::new())?);
        self.accessor = Some(accessor.clone());
        Ok(accessor)
    }
}
