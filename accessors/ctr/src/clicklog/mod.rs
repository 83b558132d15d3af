//! Click logs, and a factorisation machine that learns from them through pulls and pushes.

mod cells;
mod columns;
mod metrics;
mod model;
mod reader;

pub use columns::ColumnChoices;
pub use metrics::Metrics;
pub use model::{Machine, Step};
pub use reader::{Examples, LogReader, feature_key};
