//! One trainer's speed and batch times, alone and beside a pass.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::sides::{Ember, Rocks, Side};
use crate::time;
use crate::workload::{BATCH, Skew, pushes, scattered};

/// A table slows down as its runs pile up, so both timings start this many batches after a pass.
const AGE: usize = 600;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 8)]
    dim: usize,
    /// Rows in the table, which is eight times the budget.
    #[arg(long, default_value_t = 16_000_000)]
    rows: u64,
    /// The threads of emberkv.
    #[arg(long, value_delimiter = ',', default_value = "2,1")]
    threads: Vec<usize>,
    /// Whole passes to train beside, with as many batches alone for each.
    #[arg(long, default_value_t = 2)]
    passes: usize,
    /// Leave the peer out, for profiling.
    #[arg(long)]
    alone: bool,
}

pub fn run(options: &Options, scratch: &Path) {
    let &Options { dim, rows, .. } = options;
    let (memory, dir) = (rows as usize * (8 + dim) * 4 / 8, tempfile::tempdir_in(scratch).unwrap());
    println!(
        "| Pass | Threads | Seconds | Alone, ns a key | Beside it | Speed kept | Median batch, ms | 99th percentile | Longest |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|--:|");
    for &threads in &options.threads {
        let dir = tempfile::tempdir_in(&dir).unwrap();
        let passes = [("Shrink", None), ("Shrink and base", Some(dir.path().join("base")))]
            .map(|(name, to)| (format!("{name} | {threads}"), to));
        measure(&mut Ember::open(&dir.path().join("ours"), dim, memory, threads), &passes, options);
    }
    if !options.alone {
        measure(
            &mut Rocks::open(&dir.path().join("peer"), dim, memory),
            &[("The peer's compaction | 1".to_owned(), None)],
            options,
        );
    }
}

fn age(side: &mut dyn Side, train: &mut impl FnMut(&mut dyn Side) -> f64) {
    side.pass(None)();
    (0..AGE).for_each(|_| _ = train(side));
}

fn measure(
    side: &mut dyn Side,
    passes: &[(String, Option<std::path::PathBuf>)],
    &Options { dim, rows, passes: count, .. }: &Options,
) {
    let (values, mut pulled) = (pushes(dim, true, 1), vec![0.0; BATCH * (3 + dim)]);
    side.push_all(&Vec::from_iter((0..rows).map(scattered)), &values);
    let keys = Skew::Zipf.batches(rows, 3000, scattered, 2);
    let mut batches = keys.chunks(BATCH).cycle();
    let mut train = |side: &mut dyn Side| {
        let keys = batches.next().unwrap();
        time(|| side.train(keys, &mut pulled, &values))
    };
    for (name, to) in passes {
        let (mut alone, mut beside) = (Vec::new(), Vec::new());
        for _ in 0..count {
            age(side, &mut train);
            let (pass, ended) = (side.pass(to.clone()), &AtomicBool::new(false));
            std::thread::scope(|scope| {
                scope.spawn(move || (pass(), ended.store(true, Relaxed)));
                while !ended.load(Relaxed) {
                    beside.push(train(side));
                }
            });
            age(side, &mut train);
            alone.extend((alone.len()..beside.len()).map(|_| train(side)));
        }
        let per_key = |times: &[f64]| times.iter().sum::<f64>() / (times.len() * BATCH) as f64;
        let (alone_ns, beside_ns) = (per_key(&alone), per_key(&beside));
        let seconds = beside.iter().sum::<f64>() / 1e9 / count as f64;
        beside.sort_by(f64::total_cmp);
        let [median, high, longest] =
            [50, 99, 100].map(|percent| beside[(beside.len() - 1) * percent / 100]);
        println!(
            "| {name} | {seconds:.1} | {alone_ns:.0} | {beside_ns:.0} | {:.0}% | {:.1} | {:.1}× | {:.0}× |",
            100.0 * alone_ns / beside_ns,
            median / 1e6,
            high / median,
            longest / median
        );
    }
}
