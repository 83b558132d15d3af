//! Copying and clearing the few words of a row, without the call that the standard library makes.

const BLOCK: usize = 8;
/// Above this many words the call pays for itself.
const SHORT: usize = 2 * BLOCK;

/// `to.copy_from_slice(from)`.
#[inline(always)]
pub fn copy(from: &[f32], to: &mut [f32]) {
    if (BLOCK..=SHORT).contains(&to.len()) && from.len() == to.len() {
        // Two blocks that may overlap cover any such length.
        let last = to.len() - BLOCK;
        to[..BLOCK].copy_from_slice(&from[..BLOCK]);
        to[last..][..BLOCK].copy_from_slice(&from[last..][..BLOCK]);
    } else {
        to.copy_from_slice(from);
    }
}

/// `words.fill(0.0)`.
#[inline(always)]
pub fn clear(words: &mut [f32]) {
    match [0.0; SHORT].get(..words.len()) {
        Some(zeros) => copy(zeros, words),
        None => words.fill(0.0),
    }
}
