//! Row tables eight times their budget, on work that nothing was tuned to.

use std::path::Path;

use crate::record::Record;
use crate::sides::{Ember, Rocks, Side, assert_agree};
use crate::workload::{BATCH, Skew, pushes, scattered};
use crate::{median, time};

const BATCHES: usize = 60;

pub fn run(scratch: &Path) {
    for (dim, rows) in [(3, 6_000_000), (200, 700_000)] {
        let (dir, memory) = (tempfile::tempdir_in(scratch).unwrap(), rows as usize * (8 + dim) / 2);
        let ours = measure(|| Ember::open(&dir.path().join("ours"), dim, memory, 1), dim, rows);
        let peer = measure(|| Rocks::open(&dir.path().join("peer"), dim, memory), dim, rows);
        assert_agree(&ours.1, &peer.1);
        for ((work, unit, ours), (.., theirs)) in ours.0.into_iter().zip(peer.0) {
            Record::new(format!("{work}, D = {dim}"), unit, ours, &[("RocksDB", theirs)]).print();
        }
    }
}

type Figures = Vec<(&'static str, &'static str, f64)>;

/// Returns what it measured, and a last pull.
fn measure<S: Side>(open: impl Fn() -> S, dim: usize, rows: u64) -> (Figures, Vec<f32>) {
    let (mut side, mut pulled, values) =
        (open(), vec![0.0; BATCH * (3 + dim)], pushes(dim, true, 0));
    let (first, every_key) = (pushes(dim, false, 3), Vec::from_iter((0..rows).map(scattered)));
    let load = time(|| side.push_all(&every_key, &first));
    let mut figures = vec![("Load and commit", "ns a row", load / rows as f64)];

    // The popular rows are others every five batches.
    let ranks = Skew::Zipf.batches(rows, BATCHES, |row| row, 1);
    let shifted =
        |(&row, at): (&u64, usize)| scattered((row + (at / BATCH / 5) as u64 * 7919) % rows);
    let shifting = Vec::from_iter(ranks.iter().zip(0..).map(shifted));
    let mut per_key = |name, keys: &[u64], batch: usize, pushes: bool| {
        let (pulled, values) = (&mut pulled[..batch * (3 + dim)], &values[..batch * (4 + dim)]);
        let step =
            |keys| if pushes { side.train(keys, pulled, values) } else { side.pull(keys, pulled) };
        figures.push((
            name,
            "ns a key",
            time(|| keys.chunks(batch).for_each(step)) / keys.len() as f64,
        ));
    };
    per_key("Pull + push, shifting keys", &shifting, BATCH, true);
    per_key("Pull + push, batches of 16", &shifting[..10 * BATCH], 16, true);
    per_key(
        "Pull alone, uniform",
        &Skew::Uniform.batches(rows, BATCHES / 3, scattered, 2),
        BATCH,
        false,
    );
    let absent = Vec::from_iter((rows..).take(BATCHES / 3 * BATCH).map(scattered));
    per_key("Pull of absent keys", &absent, BATCH, false);

    side.commit();
    let mut change = |_| time(|| side.push_all(&every_key[..1], &values));
    figures.push((
        "A commit after one change",
        "ms",
        median((0..21).map(&mut change).collect()) / 1e6,
    ));
    drop(side);
    let reopen = |_| time(|| open().pull(&shifting[..BATCH], &mut pulled));
    figures.push((
        "Open, pull a batch and close",
        "ms",
        median((0..5).map(reopen).collect()) / 1e6,
    ));
    (figures, pulled)
}
