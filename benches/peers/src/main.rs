//! Times emberkv beside its peers, on the same work, and checks that their answers agree.

mod hot;
mod keyed;
mod online;
mod record;
mod scale;
mod sides;
mod stores;
mod text;
mod tiered;
mod untuned;
#[path = "../../common/workload.rs"]
mod workload;

use std::path::Path;

use clap::Parser;

#[derive(Parser)]
enum Benchmark {
    /// A row table larger than its budget, beside a cache over RocksDB.
    Tiered(tiered::Options),
    /// A row table in memory: its bytes for each row, and two threads beside one.
    Hot,
    /// Other widths, shifting and absent keys, opening and small commits, beside the same peer.
    Untuned,
    /// Larger tables, patterned keys and many threads, each within its budget.
    Scale { case: Option<usize> },
    /// Training while passes run, beside the same peer during its compaction.
    Online(online::Options),
    /// Saving and loading Paddle's text, beside `printf` and `strtof`; also tags and changes.
    Text(text::Options),
    /// Gets and puts on a keyed table, beside RocksDB, fjall, redb and sled.
    Keyed,
}

fn main() {
    // Beside the build, because the system's temporary directory may be in memory.
    let scratch = Path::new(env!("CARGO_MANIFEST_DIR")).join("target");
    match Benchmark::parse() {
        Benchmark::Tiered(options) => tiered::run(&options, &scratch),
        Benchmark::Online(options) => online::run(&options, &scratch),
        Benchmark::Scale { case } => scale::run(case, &scratch),
        Benchmark::Hot => hot::run(&scratch),
        Benchmark::Untuned => untuned::run(&scratch),
        Benchmark::Keyed => keyed::run(&scratch),
        Benchmark::Text(options) => text::run(&options, &scratch),
    }
}

/// How long `work` takes, in nanoseconds.
fn time(work: impl FnOnce()) -> f64 {
    let start = std::time::Instant::now();
    work();
    start.elapsed().as_nanos() as f64
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
