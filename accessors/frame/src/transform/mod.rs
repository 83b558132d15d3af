//! Encoding a frame as a matrix: summarise each part, merge the summaries, and apply what they tell.
//!
//! A part's cells are first **staged** as one `f64` each: its number, its bucket, or the id of its token.
//! Summarising looks at staged cells, and applying turns them into the matrix, so a frame that fits in
//! memory is read only once.

mod decode;
mod dictionary;
mod emit;
mod encoder;
mod encoding;
mod quantiles;
mod spec;
mod stage;
mod sum;
mod summary;

pub use encoder::Encoder;
pub use encoding::{Encoding, Work};
pub use spec::{Plan, Spec};
pub use summary::{Part, Summary};
