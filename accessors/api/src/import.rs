//! Imports: an accessor reads the files, and the engine makes all their rows appear at once.

use std::path::Path;

use crate::{Clock, Result};

/// What to import, and how.
#[non_exhaustive]
pub struct ImportSource<'a> {
    /// A file or directory.
    pub path: &'a Path,
    /// The format that the caller or the manifest named, if any.
    pub format: Option<&'a str>,
    /// The table's calendar.
    pub clock: Clock,
    /// Whether a row with a non-finite value is left out and counted, instead of an error.
    pub skip_non_finite: bool,
    /// Whether a manifest has shown that no file is missing or cut.
    pub is_verified: bool,
}

impl<'a> ImportSource<'a> {
    /// A source in the default format.
    pub fn new(path: &'a Path, clock: Clock) -> Self {
        Self { path, format: None, clock, skip_non_finite: false, is_verified: false }
    }
}

/// Takes a key and its row. An empty row deletes the key.
pub type RowSink<'a> = dyn FnMut(u64, &[f32]) -> Result<()> + 'a;

/// The files of one import, in numbered parts that several threads may read at once.
///
/// The last word on a key stands, by part and then by order within the part.
pub trait RowReader: Sync {
    /// The number of parts.
    fn parts(&self) -> usize;

    /// Gives one part's rows to `sink`, and returns how many it skipped.
    fn read(&self, part: usize, sink: &mut RowSink<'_>) -> Result<u64>;

    /// Checks whatever can be known only once every part has been read.
    fn finish(&self) -> Result<()> {
        Ok(())
    }
}
