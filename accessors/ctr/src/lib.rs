//! Click-through-rate rows for emberkv: PaddlePaddle's sparse-table behaviour and files, and a
//! model that trains on click logs.

mod accessor;
mod ageing;
pub mod clicklog;
mod encode;
mod formats;
mod layout;
mod quoting;
mod random;
mod rule;
mod save;
mod settings;
mod survey;

pub use accessor::Ctr;
pub use save::Save;
