//! Dense and sparse matrices of `f64`, their operations, and the files of Apache SystemDS.

mod accessor;
mod blocks;
pub mod files;
mod formats;
mod growing;
mod matrix;
mod ops;

pub use accessor::Blocks;
#[doc(hidden)]
pub use accessor::{Directory, Part};
pub use blocks::{Area, Block};
pub use formats::Writer;
pub use matrix::{Cell, Cells, Matrix};
pub use ops::{Aggregate, Arithmetic, Axis, Op};
