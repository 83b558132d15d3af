//! Dense and sparse matrices of `f64`, their operations, and the files of Apache SystemDS.

mod blocks;
pub mod files;
mod formats;
mod growing;
mod matrix;
mod ops;

pub use blocks::{Area, Block, Blocks, Directory, Part};
pub use formats::Writer;
pub use matrix::{Cell, Cells, Matrix};
pub use ops::{Aggregate, Arithmetic, Axis, Op};
