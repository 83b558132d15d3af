//! What the files of matrices and frames share: `.mtd` descriptions, parts, CSV, text cells, Hadoop's
//! sequence files and Java's numbers.

#[doc(hidden)]
pub mod cells;
#[doc(hidden)]
pub mod csv;
#[doc(hidden)]
pub mod numbers;
#[doc(hidden)]
pub mod sequence;
mod source;
mod target;

pub use source::{Description, Format, Reading, Source};
#[doc(hidden)]
pub use target::Target;

/// No file may have more columns of text.
#[doc(hidden)]
pub const MOST_COLUMNS: usize = 1_000_000;

/// A cell for an error message.
#[doc(hidden)]
pub fn quote(cell: &[u8]) -> String {
    let more = if cell.len() > 60 { "…" } else { "" };
    format!("{:?}{more}", String::from_utf8_lossy(&cell[..cell.len().min(60)]))
}

/// More threads would only wait for the one that reads or writes the file, and each holds some MiB.
#[doc(hidden)]
pub fn threads(allowed: Option<usize>) -> usize {
    allowed.unwrap_or_else(emberkv_api::parallel::cores).min(8)
}
