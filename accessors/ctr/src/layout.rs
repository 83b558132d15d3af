//! Where each field of a stored row lies.
//!
//! A short row is the six words below, `embed_w` and its rule's state. An extended row goes on
//! with `embedx_w` and its rule's state.

/// Lazy ageing: the clock's reading at the last push, as an `i32`. Eager: `unseen_days`.
pub(crate) const AGE: usize = 0;
/// Lazy ageing: the days of decay since that push that the counts already include, as an `i32`.
/// Only an import makes it other than 0.
pub(crate) const DECAYED_DAYS: usize = 1;
pub(crate) const SLOT: usize = 2;
pub(crate) const DELTA_SCORE: usize = 3;
pub(crate) const SHOW: usize = 4;
pub(crate) const CLICK: usize = 5;
pub(crate) const EMBED_W: usize = 6;

/// The same for a decoded row, which is in the order of Paddle's Common lines.
pub(crate) mod decoded {
    pub const SLOT: usize = 0;
    pub const AGE: usize = 1;
    pub const DELTA_SCORE: usize = 2;
    pub const SHOW: usize = 3;
    pub const CLICK: usize = 4;
    pub const EMBED_W: usize = 5;
}
