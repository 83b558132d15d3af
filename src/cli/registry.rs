//! The accessors that a command line knows.

use std::collections::BTreeMap;

use emberkv_api::choose;

use super::any_table::AnyTable;
use crate::{Accessor, Error, Options, Raw, Result, RowAccessor, RowTable, Store, Table, Typed};

type Create = Box<dyn FnOnce(&Store, &str) -> Result<()>>;

struct Entry {
    prepare: fn(&Options) -> Result<Create>,
    open: fn(&Store, &str) -> Result<Box<dyn AnyTable>>,
}

/// The accessors that [`run`](super::run) can create and open tables of.
#[derive(Default)]
pub struct Registry(BTreeMap<&'static str, Entry>);

impl Registry {
    /// The accessors whose cargo features are on.
    pub fn builtin() -> Self {
        let registry = Self::default().with_accessor::<Raw>().with_accessor::<Typed<rmpv::Value>>();
        let registry = registry.with_accessor::<crate::lineage::Entries>();
        #[cfg(feature = "matrix")]
        let registry = registry.with_blocks::<crate::Matrix>();
        #[cfg(feature = "frame")]
        let registry = registry.with_blocks::<crate::frame::Frame>();
        #[cfg(feature = "ctr")]
        let registry =
            registry.with_row_accessor::<crate::Ctr>().with_row_accessor::<crate::Embedding>();
        registry
    }

    /// Adds the accessor of a keyed table, under its own name.
    #[must_use]
    pub fn with_accessor<A: Accessor>(mut self) -> Self {
        let entry = Entry {
            prepare: |options| {
                let accessor = A::from_options(options)?;
                Ok(Box::new(|store, name| store.table(name, accessor).map(drop)))
            },
            open: |store, name| Ok(Box::new(Table::<A>::new(store, store.shared().table(name)?)?)),
        };
        self.0.insert(A::NAME, entry);
        self
    }

    #[cfg(feature = "matrix")]
    fn with_blocks<B: crate::matrix::Block>(self) -> Self {
        let mut registry = self.with_accessor::<crate::matrix::Blocks<B>>();
        let entry = registry.0.get_mut(B::KIND).expect("it was just added");
        entry.open = |store, name| Ok(Box::new(store.blocks::<B>(name)?));
        registry
    }

    /// Adds a row accessor, under its own name.
    #[must_use]
    pub fn with_row_accessor<A: RowAccessor>(mut self) -> Self {
        let entry = Entry {
            prepare: |options| {
                let accessor = A::from_options(options)?;
                Ok(Box::new(|store, name| store.row_table(name, accessor).map(drop)))
            },
            open: |store, name| {
                Ok(Box::new(RowTable::<A>::new(store, store.shared().table(name)?)?))
            },
        };
        self.0.insert(A::NAME, entry);
        self
    }

    /// Checks an accessor's name and options, and returns the means to create a table with them.
    pub(super) fn prepare(&self, accessor: &str, options: &Options) -> Result<Create> {
        let entry =
            choose("accessor", accessor, self.0.iter().map(|(name, entry)| (*name, entry)))?;
        (entry.prepare)(options)
    }

    /// Opens each table whose accessor it has, so that the store can run passes over them.
    pub(super) fn introduce(&self, store: &Store) -> Result<()> {
        let tables = store.shared().all_tables();
        let mut known = tables.iter().filter(|table| self.0.contains_key(&*table.meta().accessor));
        known.try_for_each(|table| self.open(store, &table.name).map(drop))
    }

    pub(super) fn open(&self, store: &Store, table: &str) -> Result<Box<dyn AnyTable>> {
        let accessor = store.shared().table(table)?.meta().accessor;
        let unknown = || {
            Error::NotFound(format!(
                "table `{table}` has the {accessor} accessor, which this program lacks"
            ))
        };
        (self.0.get(&*accessor).ok_or_else(unknown)?.open)(store, table)
    }
}
