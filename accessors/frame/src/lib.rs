//! Frames of named, typed columns: their files, encoding them as matrices, and comparing and cleaning
//! them. The rules are those of Apache SystemDS.

mod arrow;
mod column;
mod compare;
mod formats;
mod frame;
mod input;
mod schema;
mod texts;
mod transform;

pub use arrow::content_digest;
pub use column::{Column, Type};
pub use compare::Comparison;
pub use formats::Writer;
pub use frame::{Field, Frame};
pub use input::{Input, Reader};
pub use schema::{detect_schema, drop_invalid, read_schema};
pub use transform::{Encoder, Encoding, Part, Plan, Spec, Summary, Work};
