//! Copying, clearing and adding the few words of a row, without the call that the standard library makes.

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

/// Adds `more` to `sums`, which are as long. The compiler's own vectors are too wide for a row.
#[inline(always)]
pub fn add(more: &[f32], sums: &mut [f32]) {
    let ((blocks, rest), (more_blocks, more_rest)) =
        (sums.as_chunks_mut::<BLOCK>(), more.as_chunks::<BLOCK>());
    for (block, more) in blocks.iter_mut().zip(more_blocks) {
        *block = std::array::from_fn(|lane| block[lane] + more[lane]);
        // Or else it would gather each lane of many blocks into one vector.
        std::hint::black_box(());
    }
    rest.iter_mut().zip(more_rest).for_each(|(sum, value)| *sum += value);
}
