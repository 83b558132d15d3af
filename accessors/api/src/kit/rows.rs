//! The checks for the accessor of a row table.

use proptest::prelude::*;

use super::{for_all, rebuilt};
use crate::{Clock, Field, Push, RowAccessor, Step, Verdict};

/// Checks `accessor` on the lives of rows that get `pushes`, each of the accessor's push width.
///
/// # Panics
/// If it breaks its contract.
pub fn check_row_accessor<A: RowAccessor>(accessor: &A, pushes: &impl Strategy<Value = Vec<f32>>) {
    let again = rebuilt(accessor);
    for_all(256, &(any::<u64>(), prop::collection::vec(pushes, 1..12)), |(key, pushes)| {
        prop_assert!(
            pushes.iter().all(|push| push.len() == accessor.push_width()),
            "a push has the wrong width"
        );
        prop_assert!(
            live(accessor, key, &pushes) == live(&again, key, &pushes),
            "the same pushes give different rows"
        );
        Ok(())
    });
    for_all(256, &prop::collection::vec(any::<u8>(), 0..16 * accessor.push_width()), |data| {
        fuzz_row_accessor(accessor, &data);
        Ok(())
    });
}

/// The body of a fuzz target: `fuzz_target!(|data| fuzz_row_accessor(&Mine, data));`.
///
/// # Panics
/// If `accessor` breaks its contract on the pushes in `data`.
pub fn fuzz_row_accessor<A: RowAccessor>(accessor: &A, data: &[u8]) {
    let floats: Vec<_> =
        data.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
    let pushes: Vec<_> = floats.chunks_exact(accessor.push_width()).map(<[f32]>::to_vec).collect();
    assert!(
        live(accessor, 1, &pushes) == live(accessor, 1, &pushes),
        "the same pushes give different rows"
    );
}

/// Takes one row through a push, a pull and a shrink each day. Returns every bit that it saw.
fn live<A: RowAccessor>(accessor: &A, key: u64, pushes: &[Vec<f32>]) -> Vec<u32> {
    let (widths, mut clock) = (accessor.widths(), Clock::default());
    let described: usize = accessor
        .fields()
        .iter()
        .map(|field| if let Field::List(_, len) = field { *len } else { 1 })
        .sum();
    let (mut row, mut seen) = (Vec::new(), Vec::new());
    let bits = |floats: &[f32]| floats.iter().map(|float| float.to_bits()).collect::<Vec<_>>();
    let accepted = |values: &&Vec<f32>| {
        values.iter().all(|value| value.is_finite()) && accessor.check_push(values).is_ok()
    };
    for (day, values) in (0..).zip(pushes.iter().filter(accepted)) {
        clock = clock.on(day).expect("days rise");
        let stepping = accessor.for_step(&Step::new(day.into(), None)).expect("a plain step");
        let accessor = stepping.as_ref().unwrap_or(accessor);
        let push = Push::new(key, values, clock, day.into(), &|| 0);
        if row.is_empty() && accessor.admit(&push) {
            row.resize(widths[0], 0.0);
            accessor.create(key, &mut row, clock);
        } else if row.is_empty() {
            continue;
        }
        if accessor.update(&mut row, &push) {
            let wider = widths.iter().find(|&&width| width > row.len());
            row.resize(*wider.expect("a row is widened past its last width"), 0.0);
            accessor.widen(key, &mut row);
        }
        let [pulled, over_other_bytes] = [1.5, -7.0].map(|stale| {
            let mut out = vec![stale; accessor.pull_width()];
            accessor.select(&row, clock, &mut out);
            bits(&out)
        });
        assert!(pulled == over_other_bytes, "a pull does not fill its whole width");
        let (before, mut decoded) = (bits(&row), Vec::new());
        accessor.decode(&row, clock, &mut decoded);
        assert!(decoded.len() <= described, "a decoded row is longer than its fields");
        match accessor.shrink(&mut row, clock) {
            Verdict::Keep => assert!(bits(&row) == before, "a shrink changes a row and says Keep"),
            Verdict::Rewrite => {}
            Verdict::Drop => row.clear(),
        }
        seen.extend([pulled, bits(&decoded), bits(&row)].concat());
    }
    seen
}
