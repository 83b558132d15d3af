//! Embedding rows for emberkv: PaddlePaddle's sparse-table behaviour and files, plain vectors with
//! PyTorch's optimizers, and a model that trains on click logs.

mod accessor;
mod ageing;
#[doc(hidden)]
pub mod clicklog;
pub mod embedding;
mod encode;
mod filed;
mod formats;
mod layout;
mod quoting;
mod random;
mod rule;
mod save;
mod settings;
mod survey;

pub use accessor::Ctr;
pub use embedding::Embedding;
pub use save::Save;
