//! The accessors that a command line knows, and their tables with the types taken off.

use std::collections::BTreeMap;

use emberkv_api::{Field, SaveKind, Survey, choose};

use crate::{
    Error, Export, Exported, Import, Imported, Options, Pass, Report, Result, RowAccessor,
    RowTable, Store,
};

type Rows<'a> = Box<dyn Iterator<Item = Result<(u64, Vec<f32>)>> + 'a>;

/// A row table of any accessor.
pub(super) trait AnyRowTable {
    fn fields(&self) -> Result<Vec<Field>>;
    fn get_rows(&self, keys: &[u64]) -> Result<Vec<Option<Vec<f32>>>>;
    fn scan(&self) -> Result<Rows<'_>>;
    fn delete(&self, keys: &[u64]) -> Result<usize>;
    fn alter(&self, options: &Options) -> Result<()>;
    fn compact(&self, pass: Pass<'_, &str>) -> Result<Report>;
    fn import_from(&self, import: Import<'_>) -> Result<Imported>;
    fn export_to(&self, export: Export<'_>) -> Result<Exported>;
    fn survey(&self) -> Result<Survey>;
}

impl<A: RowAccessor> AnyRowTable for RowTable<A> {
    fn fields(&self) -> Result<Vec<Field>> {
        Ok(self.accessor()?.fields())
    }

    fn get_rows(&self, keys: &[u64]) -> Result<Vec<Option<Vec<f32>>>> {
        self.get_rows(keys)
    }

    fn scan(&self) -> Result<Rows<'_>> {
        Ok(Box::new(self.scan()?))
    }

    fn delete(&self, keys: &[u64]) -> Result<usize> {
        self.delete(keys)
    }

    fn alter(&self, options: &Options) -> Result<()> {
        self.alter(options)
    }

    fn compact(&self, pass: Pass<'_, &str>) -> Result<Report> {
        self.compact(pass.try_map(A::Save::parse)?)
    }

    fn import_from(&self, import: Import<'_>) -> Result<Imported> {
        self.import_from(import)
    }

    fn export_to(&self, export: Export<'_>) -> Result<Exported> {
        self.export_to(export)
    }

    fn survey(&self) -> Result<Survey> {
        self.survey()
    }
}

type Create = Box<dyn FnOnce(&Store, &str) -> Result<()>>;

struct Entry {
    prepare: fn(&Options) -> Result<Create>,
    open: fn(&Store, &str) -> Result<Box<dyn AnyRowTable>>,
}

/// The accessors that [`run`](super::run) can create and open tables of.
#[derive(Default)]
pub struct Registry(BTreeMap<&'static str, Entry>);

impl Registry {
    /// The accessors whose cargo features are on.
    pub fn builtin() -> Self {
        let registry = Self::default();
        #[cfg(feature = "ctr")]
        let registry = registry.with_row_accessor::<crate::Ctr>();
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
                Ok(Box::new(RowTable::<A>::new(store, store.shared().table(name)?)))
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

    pub(super) fn open(&self, store: &Store, table: &str) -> Result<Box<dyn AnyRowTable>> {
        let accessor = store.shared().table(table)?.meta().accessor;
        let unknown = || {
            Error::NotFound(format!(
                "table `{table}` has the {accessor} accessor, which this program lacks"
            ))
        };
        (self.0.get(&*accessor).ok_or_else(unknown)?.open)(store, table)
    }
}
