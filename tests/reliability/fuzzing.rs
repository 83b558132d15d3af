//! Runs the fuzz targets without a fuzzer: on their seeds, on past findings and on blind changes to both.

use std::fs;
use std::path::Path;

use crate::files_in;
use crate::targets::{files, operations, stored, texts};

type Target = (&'static str, fn() -> Vec<Vec<u8>>, fn(&[u8]));

const TARGETS: [Target; 4] = [
    ("operations", operations::seeds, operations::run),
    ("files", files::seeds, files::run),
    ("texts", texts::seeds, texts::run),
    ("stored", stored::seeds, stored::run),
];

fn inputs((name, seeds, _): Target) -> Vec<Vec<u8>> {
    let findings = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/findings").join(name);
    files_in(&findings).filter_map(|file| fs::read(file.path()).ok()).chain(seeds()).collect()
}

pub fn write_seeds(corpus: &Path) {
    for target in TARGETS {
        fs::create_dir_all(corpus.join(target.0)).unwrap();
        for (number, input) in inputs(target).into_iter().enumerate() {
            fs::write(corpus.join(format!("{}/seed-{number}", target.0)), input).unwrap();
        }
    }
}

pub fn blindly(rounds: usize, seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    for target @ (name, _, run) in TARGETS {
        let inputs = inputs(target);
        let mut changed = |_| {
            let mut input = random.choice(&inputs).unwrap().clone();
            for _ in 0..random.usize(1..4) {
                let (at, from) = (random.usize(..input.len()), random.usize(..input.len()));
                let new = if random.bool() { input[from] } else { random.u8(..) };
                input.splice(at..at + random.usize(..2), vec![new; random.usize(1..3)]);
            }
            input
        };
        for input in inputs
            .iter()
            .cloned()
            .chain((0..if name == "operations" { rounds / 40 } else { rounds }).map(&mut changed))
        {
            let outcome = std::panic::catch_unwind(|| run(&input));
            assert!(outcome.is_ok(), "{name} fails on b\"{}\"", input.escape_ascii());
        }
    }
    format!("{rounds} inputs for each parser, and {} sequences of calls", rounds / 40)
}
