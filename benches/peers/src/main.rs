//! Times emberkv beside its peers, on the same work, and checks that their answers agree.

mod sides;
mod tiered;
#[path = "../../common/workload.rs"]
mod workload;

use std::path::Path;

use clap::Parser;

#[derive(Parser)]
enum Benchmark {
    /// A row table larger than its budget, beside a cache over RocksDB.
    Tiered(tiered::Options),
}

fn main() {
    // Beside the build, because the system's temporary directory may be in memory.
    let scratch = Path::new(env!("CARGO_MANIFEST_DIR")).join("target");
    match Benchmark::parse() {
        Benchmark::Tiered(options) => tiered::run(&options, &scratch),
    }
}
