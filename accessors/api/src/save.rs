//! Saves: an accessor picks the rows and writes the files, and the engine makes them durable,
//! describes them in a manifest and publishes them.

use std::path::Path;

use crate::{Clock, Error, Result, Rows};

/// An accessor's kinds of save.
pub trait SaveKind: Clone + Send + Sync + 'static {
    /// The kind that the CLI calls `name`.
    fn parse(name: &str) -> Result<Self>;

    /// The name that [`Self::parse`] takes.
    fn name(&self) -> &'static str;

    /// What the engine has to keep track of for it.
    fn role(&self) -> Role;

    /// The kind that an export is: it holds every row and changes none.
    fn whole() -> Option<Self> {
        None
    }
}

/// How a save relates to the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// It holds the whole table.
    Whole,
    /// It starts a chain of deltas, and lists the keys deleted since the last base or delta.
    Base,
    /// It follows the last base or delta, and lists the keys deleted since.
    Delta,
    /// The engine offers only the rows changed since the last such save, and lists the deleted.
    Changes,
    /// It holds some rows, and nothing builds on it.
    Extract,
}

/// The kind of save of an accessor that has just one, of everything.
#[derive(Clone, Copy, Debug)]
pub struct Checkpoint;

impl SaveKind for Checkpoint {
    fn parse(name: &str) -> Result<Self> {
        crate::choose("save", name, [(Self.name(), Self)])
    }

    fn name(&self) -> &'static str {
        "checkpoint"
    }

    fn role(&self) -> Role {
        Role::Whole
    }

    fn whole() -> Option<Self> {
        Some(Self)
    }
}

/// The kinds of save of an accessor that has none.
#[derive(Clone, Copy, Debug)]
pub enum NoSave {}

impl SaveKind for NoSave {
    fn parse(name: &str) -> Result<Self> {
        Err(Error::bad_input(format!("unknown save `{name}`; this accessor has none")))
    }

    fn name(&self) -> &'static str {
        match *self {}
    }

    fn role(&self) -> Role {
        match *self {}
    }
}

/// Where and how to write a save.
#[non_exhaustive]
pub struct SaveTarget<'a> {
    /// An empty directory. The engine syncs whatever is in it afterwards.
    pub dir: &'a Path,
    /// Where the save will end up. If `dir` gets just one file, with the same extension as this,
    /// an export publishes that file in place of the directory.
    pub named: &'a Path,
    /// What to record in such a file, to say which table it is of.
    pub origin: &'a str,
    /// The precision that the caller named, if any.
    pub precision: Option<&'a str>,
    /// The format that the caller named, if any.
    pub format: Option<&'a str>,
    /// The number of servers to lay the files out for.
    pub servers: u32,
    /// The table's calendar.
    pub clock: Clock,
    /// The bytes that the writer may hold in buffers.
    pub memory: usize,
}

impl<'a> SaveTarget<'a> {
    /// A target in the default format, for one server.
    pub fn new(dir: &'a Path, clock: Clock, memory: usize) -> Self {
        Self {
            dir,
            named: dir,
            origin: "",
            precision: None,
            format: None,
            servers: 1,
            clock,
            memory,
        }
    }
}

/// The files of one save. Several threads call it at once.
pub trait RowWriter: Sync {
    /// The name of the format, for the manifest. That of a single file is its extension.
    fn format(&self) -> &'static str;

    /// Writes rows, as they are before [`after_save`](crate::RowAccessor::after_save).
    fn write(&self, rows: &Rows) -> Result<()>;

    /// Adds to the list of deleted keys.
    fn deleted(&self, keys: &[u64]) -> Result<()>;

    /// Writes out whatever is still buffered.
    fn finish(&self) -> Result<()>;
}

type Visit<'a> = dyn FnMut(&[f32]) + 'a;

/// A table's rows, which an accessor can read through as often as it needs.
#[non_exhaustive]
pub struct Scan<'a> {
    /// The table's calendar.
    pub clock: Clock,
    read: &'a dyn Fn(&mut Visit<'_>) -> Result<()>,
}

impl<'a> Scan<'a> {
    /// A scan whose rows come from `read`.
    pub fn new(clock: Clock, read: &'a dyn Fn(&mut Visit<'_>) -> Result<()>) -> Self {
        Self { clock, read }
    }

    /// Reads the whole table once.
    pub fn for_each(&self, mut visit: impl FnMut(&[f32])) -> Result<()> {
        (self.read)(&mut visit)
    }
}
