//! Checks that ten times the rows cost little more per key and stay within the memory budget,
//! and that patterned keys are as fast as random ones. Each case is a process of its own.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use emberkv::{Export, Import, Store};

use crate::workload::{BATCH, Skew, full_rows, pushes, scattered, status};

const MIB: u64 = 1 << 20;
type Keys = (&'static str, fn(u64) -> u64);
const RANDOM: Keys = ("random", scattered);
/// Rows, MiB, threads and keys.
type Case = (u64, u64, usize, Keys);
const CASES: [Case; 7] = [
    (4_000_000, 32, 1, RANDOM),
    (4_000_000, 32, 1, ("sequential", |row| row)),
    (4_000_000, 32, 1, ("multiples of 2³²", |row| row << 32)),
    (40_000_000, 256, 1, RANDOM),
    (10_000_000, 8, 1, RANDOM),
    (4_000_000, 32, 32, RANDOM),
    (16_000_000, 128, 32, RANDOM),
];

fn train((rows, budget, threads, (name, key)): Case, scratch: &Path) -> bool {
    let dir = tempfile::tempdir_in(scratch).unwrap();
    let (values, mut pulled) = (pushes(8, true, 0), vec![1.0; BATCH * 11]);
    let before = status("VmRSS:");
    let store =
        Store::options().memory((budget * MIB) as usize).threads(threads).open(&dir).unwrap();
    let table = store.row_table("rows", full_rows(8).unwrap()).unwrap();

    let start = Instant::now();
    for first in (0..rows).step_by(BATCH) {
        let keys: Vec<_> = (first..rows.min(first + BATCH as u64)).map(key).collect();
        table.push(&keys, &values[..keys.len() * 12]).unwrap();
    }
    store.commit().unwrap();
    let load = start.elapsed().as_nanos() as u64 / rows;

    let [zipf, uniform] = [(Skew::Zipf, 1200), (Skew::Uniform, 300)].map(|(skew, batches)| {
        let times = (0..2 * batches).map(|seed| {
            let (keys, start) = (skew.batches(rows, 1, key, seed), Instant::now());
            table.pull(&keys, &mut pulled).unwrap();
            table.push(&keys, &values).unwrap();
            start.elapsed().as_nanos() as u64
        });
        // The first half warms the hot tier up.
        times.collect::<Vec<_>>()[batches as usize..].iter().sum::<u64>() / (batches * BATCH as u64)
    });
    table.compact(emberkv::Pass::new().shrink()).unwrap();
    assert_eq!(table.len(), rows);
    let (grown, allowed) = ((status("VmHWM:") - before) / MIB, budget * 11 / 10 + 48);
    println!(
        "| {rows} | {budget} | {threads} | {name} | {load} | {zipf} | {uniform} | {grown} | {allowed} |"
    );
    grown <= allowed
}

/// A checkpoint of twenty times the smallest budget goes out to 1,000 gzip parts and back.
fn transfer(scratch: &Path) -> bool {
    const ROWS: u64 = 20 * 8 * MIB / 64;
    let dir = tempfile::tempdir_in(scratch).unwrap();
    let (values, before) = (pushes(8, true, 0), status("VmRSS:"));
    let store = Store::options().memory(8 << 20).open(dir.path().join("store")).unwrap();
    let accessor = || full_rows(8).unwrap().with("embedx_sgd.initial_range", 0.1).unwrap();
    let table = store.row_table("rows", accessor()).unwrap();
    for first in (0..ROWS).step_by(BATCH) {
        let keys: Vec<_> = (first..ROWS.min(first + BATCH as u64)).map(scattered).collect();
        table.push(&keys, &values[..keys.len() * 12]).unwrap();
    }
    for name in ["paddle", "rows.parquet", "rows.safetensors"] {
        table.export_to(Export::new(dir.path().join(name))).unwrap();
        let copy = store.row_table(name, accessor()).unwrap();
        assert_eq!(copy.import_from(Import::new(dir.path().join(name))).unwrap().rows, ROWS);
    }
    let (grown, allowed) = ((status("VmHWM:") - before) / MIB, 8 * 11 / 10 + 48);
    println!(
        "\nExports and imports of {ROWS} rows in 8 MiB grew by {grown} MiB, of {allowed} allowed."
    );
    grown <= allowed
}

pub fn run(case: Option<usize>, scratch: &Path) {
    if let Some(case) = case {
        // A program that has freed a large block makes glibc keep more.
        drop(std::hint::black_box(vec![0u8; 30 << 20]));
        let is_kept =
            CASES.get(case).map_or_else(|| transfer(scratch), |&case| train(case, scratch));
        return assert!(is_kept, "case {case} broke the budget");
    }
    println!(
        "| Rows | Budget, MiB | Threads | Keys | Load, ns | Zipf, ns | Uniform, ns | Peak growth | Allowed |"
    );
    println!("|--:|--:|--:|---|--:|--:|--:|--:|--:|");
    for case in 0..=CASES.len() {
        let mut child = Command::new(std::env::current_exe().unwrap());
        // glibc allows this many heaps on a machine of 32 cores.
        child.args(["scale", &case.to_string()]).env("MALLOC_ARENA_MAX", "256");
        assert!(child.status().unwrap().success());
    }
}
