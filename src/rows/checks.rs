//! What is checked of a batch before any of it is applied.

use emberkv_api::{Clock, Error, Result, RowAccessor, Rows};

use crate::{PushOptions, simd};

pub(crate) fn check_length(call: &str, keys: usize, width: usize, floats: usize) -> Result<()> {
    if keys.checked_mul(width) == Some(floats) {
        return Ok(());
    }
    Err(Error::bad_input(format!(
        "a {call} of {keys} keys needs {keys} × {width} floats, but the batch has {floats}"
    )))
}

/// All of a batch of pushes but its values and its mark.
pub(crate) fn check_batch<A: RowAccessor>(
    accessor: &A,
    keys: &[u64],
    values: &[f32],
    options: PushOptions,
) -> Result<()> {
    if let Some(rate) = options.learning_rate.filter(|rate| !(0.0..=1e6).contains(rate)) {
        return Err(Error::bad_input(format!(
            "the learning rate must be from 0 to 1e6, not {rate}"
        )));
    }
    check_length("push", keys.len(), accessor.push_width(), values.len())
}

pub(crate) fn check_values<A: RowAccessor>(
    accessor: &A,
    keys: &[u64],
    values: &[f32],
) -> Result<()> {
    let width = accessor.push_width();
    // No early exit inside a block, so that the scan is vectorised.
    let sound = simd::dispatch(
        #[inline(always)]
        || {
            values.chunks(64 * width).all(|block| {
                block.iter().fold(true, |finite, value| finite & value.is_finite())
                    && block.chunks_exact(width).all(|push| accessor.check_push(push).is_ok())
            })
        },
    );
    if sound {
        return Ok(());
    }
    keys.iter().zip(values.chunks_exact(width)).enumerate().try_for_each(|(at, (key, push))| {
        let checked =
            check_finite(push).and_then(|()| accessor.check_push(push).map_err(str::to_owned));
        checked.map_err(|cause| blame(*key, at, &cause))
    })
}

/// The stored form of each of the decoded `rows`.
pub(crate) fn encode_rows<A: RowAccessor>(
    accessor: &A,
    clock: Clock,
    keys: &[u64],
    rows: &[impl AsRef<[f32]>],
) -> Result<Rows> {
    if keys.len() != rows.len() {
        return Err(Error::bad_input(format!("{} keys come with {} rows", keys.len(), rows.len())));
    }
    let (widths, mut stored, mut row) = (accessor.widths(), Rows::default(), Vec::new());
    for (at, (&key, values)) in keys.iter().zip(rows).enumerate() {
        row.clear();
        check_finite(values.as_ref())
            .and_then(|()| accessor.encode(values.as_ref(), clock, &mut row))
            .map_err(|cause| blame(key, at, &cause))?;
        if !widths.contains(&row.len()) {
            return Err(blame(
                key,
                at,
                &format!("a row's width is one of {widths:?}, not {}", row.len()),
            ));
        }
        stored.push(key, &row);
    }
    Ok(stored)
}

fn check_finite(values: &[f32]) -> Result<(), String> {
    let found = values.iter().position(|value| !value.is_finite());
    found.map_or(Ok(()), |column| Err(format!("value {column} is {}", values[column])))
}

fn blame(key: u64, at: usize, cause: &str) -> Error {
    Error::bad_input(format!("key {key}, at position {at} of the batch: {cause}"))
}
