//! A table that fits in memory.

use std::path::Path;

use crate::record::Record;
use crate::sides::{Ember, Side, assert_agree};
use crate::time;
use crate::workload::{BATCH, Skew, pushes, scattered, status};

const ROWS: u64 = 1_000_000;
/// What Paddle's map adds to each row, from the sizes of its structures.
const PADDLE_OVERHEAD: f64 = 74.0;

fn loaded(dir: &Path, dim: usize, threads: usize, rows: u64) -> Ember {
    let (mut table, values) = (Ember::open(dir, dim, 4 << 30, threads), pushes(dim, true, 0));
    for first in (0..rows).step_by(BATCH) {
        let keys = Vec::from_iter((first..rows.min(first + BATCH as u64)).map(scattered));
        table.push(&keys, &values[..keys.len() * (4 + dim)]);
    }
    table
}

pub fn run(scratch: &Path) {
    let (dir, rows, before) =
        (tempfile::tempdir_in(scratch).unwrap(), 30 * ROWS, status("RssAnon:"));
    let table = loaded(&dir.path().join("large"), 8, 1, rows);
    let overhead = (status("RssAnon:") - before) as f64 / rows as f64 - 64.0;
    drop(table);
    Record::new("Memory beyond the row", "bytes a row", overhead, &[("Paddle", PADDLE_OVERHEAD)])
        .target(PADDLE_OVERHEAD / 20.0)
        .print();

    for dim in [8, 64] {
        let (keys, values) = (Skew::Zipf.batches(ROWS, 200, scattered, 1), pushes(dim, true, 1));
        let mut sides = [1, 2].map(|threads| {
            let table = loaded(&dir.path().join(format!("{dim}-{threads}")), dim, threads, ROWS);
            (table, vec![0.0; BATCH * (3 + dim)], Vec::new())
        });
        for _ in 0..7 {
            for (table, pulled, times) in &mut sides {
                times.push(time(|| {
                    keys.chunks(BATCH).for_each(|keys| table.train(keys, pulled, &values))
                }));
            }
        }
        assert_agree(&sides[0].1, &sides[1].1);
        let [one, two] = sides.map(|(.., times)| crate::median(times) / keys.len() as f64);
        Record::new(format!("Two threads, D = {dim}"), "ns a key", two, &[("One thread", one)])
            .target(1.7)
            .print();
    }
}
