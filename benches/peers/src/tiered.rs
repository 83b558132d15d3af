//! A table eight times the budget: load, training, disk use and a shrink pass.

use std::fs::File;
use std::path::Path;

use rustix::fs::{Advice, fadvise};
use walkdir::WalkDir;

use crate::record::Record;
use crate::sides::{Ember, Rocks, Side, assert_agree};
use crate::time;
use crate::workload::{BATCH, Skew, pushes, scattered};

#[derive(clap::Args)]
pub struct Options {
    /// The embedding widths to run.
    #[arg(long, value_delimiter = ',', default_value = "8,64")]
    dim: Vec<usize>,
    /// Rows in the table. The default is 4 million up to D = 16, and 2 million above.
    #[arg(long)]
    rows: Option<u64>,
    /// Timed batches of Zipf keys. Uniform keys get a third as many.
    #[arg(long, default_value_t = 600)]
    batches: usize,
    /// Leave the peer out, for profiling.
    #[arg(long)]
    alone: bool,
}

/// A target of 0.7 times the peer's disk, as a ratio the other way round.
const DISK: Option<f64> = Some(1.0 / 0.7);

/// A name, a unit and a target.
type Work = (&'static str, &'static str, Option<f64>);

/// What one side measured, in order, and the answers that it gave at the end.
struct Outcome {
    figures: Vec<(Work, f64)>,
    answers: Vec<f32>,
}

pub fn run(options: &Options, scratch: &Path) {
    for &dim in &options.dim {
        let rows = options.rows.unwrap_or(if dim <= 16 { 4_000_000 } else { 2_000_000 });
        let memory = rows as usize * (8 + dim) * 4 / 8;
        let measure = |open: &dyn Fn(&Path) -> Box<dyn Side>| {
            let dir = tempfile::tempdir_in(scratch).unwrap();
            measure(&mut *open(dir.path()), dir.path(), dim, rows, options.batches)
        };
        let ours = measure(&|dir| Box::new(Ember::open(dir, dim, memory, 1)));
        let peer =
            (!options.alone).then(|| measure(&|dir| Box::new(Rocks::open(dir, dim, memory))));

        peer.iter().for_each(|peer| assert_agree(&ours.answers, &peer.answers));
        for (at, &((work, unit, target), figure)) in ours.figures.iter().enumerate() {
            let peers = Vec::from_iter(peer.iter().map(|peer| ("RocksDB", peer.figures[at].1)));
            Record::new(format!("{work}, D = {dim}"), unit, figure, &peers).target(target).print();
        }
    }
}

fn measure(side: &mut dyn Side, dir: &Path, dim: usize, rows: u64, batches: usize) -> Outcome {
    let mut figures = Vec::new();
    let mut pulled = vec![0.0; BATCH * (3 + dim)];
    let gradients: Vec<_> = (0..3).map(|seed| pushes(dim, true, seed)).collect();
    let every_key: Vec<_> = (0..rows).map(scattered).collect();
    let per_row = |figure: f64| figure / rows as f64;

    // Paddle's first push does not train the embedding and the peer's does, so it has no gradient.
    let first = pushes(dim, false, 3);
    let load = time(|| side.push_all(&every_key, &first));
    figures.push((("Load and commit", "ns a row", Some(10.0)), per_row(load)));
    let update = time(|| side.push_all(&every_key, &gradients[0]));
    figures.push((("Update every row and commit", "ns a row", None), per_row(update)));

    let mut train = |side: &mut dyn Side, keys: &[u64]| {
        for (keys, values) in keys.chunks(BATCH).zip(gradients.iter().cycle()) {
            side.train(keys, &mut pulled, values);
        }
    };
    let (mut between_commits, mut at_commits) = (Vec::new(), Vec::new());
    for (skew, count, name) in [
        (Skew::Zipf, batches, "Pull + push, Zipf"),
        (Skew::Uniform, batches / 3, "Pull + push, uniform"),
    ] {
        let (warm_up, keys) =
            (skew.batches(rows, count / 4, scattered, 1), skew.batches(rows, count, scattered, 2));
        train(side, &warm_up);
        // The size swings between merges, so it is sampled all along.
        let spent = keys.chunks(count.div_ceil(10) * BATCH).map(|keys| {
            between_commits.push(disk_bytes(dir));
            time(|| train(side, keys))
        });
        figures.push(((name, "ns a key", Some(4.0)), spent.sum::<f64>() / keys.len() as f64));
        for keys in warm_up.chunks(count.div_ceil(20) * BATCH) {
            train(side, keys);
            side.commit();
            at_commits.push(disk_bytes(dir));
        }
    }
    let keys = Skew::Zipf.batches(rows, 10, scattered, 3);
    let cold = keys.chunks(BATCH).map(|keys| {
        side.commit();
        drop_os_cache(dir);
        time(|| train(side, keys))
    });
    figures.push((
        ("Pull + push, OS cache dropped", "ns a key", Some(4.0)),
        cold.sum::<f64>() / keys.len() as f64,
    ));

    files(dir).for_each(|mut file| drop(std::io::copy(&mut file, &mut std::io::sink())));
    train(side, &Skew::Zipf.batches(rows, batches / 10, scattered, 4));
    side.commit();
    figures.push((("Shrink pass", "ns a row", Some(2.0)), per_row(time(side.pass(None)))));
    let mean = |samples: &[f64]| per_row(samples.iter().sum::<f64>() / samples.len() as f64);
    figures.push((("Disk at a commit", "bytes a row", DISK), mean(&at_commits)));
    figures.push((("Disk between commits", "bytes a row", None), mean(&between_commits)));
    figures.push((("Disk after the pass", "bytes a row", DISK), per_row(disk_bytes(dir))));

    let mut answers = Vec::new();
    for skew in [Skew::Zipf, Skew::Uniform] {
        side.pull(&skew.batches(rows, 1, scattered, 5), &mut pulled);
        answers.extend_from_slice(&pulled);
    }
    Outcome { figures, answers }
}

/// A file may be merged away at any moment, and is then left out.
fn files(dir: &Path) -> impl Iterator<Item = File> {
    let entries =
        WalkDir::new(dir).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    entries.filter_map(|entry| File::open(entry.path()).ok())
}

fn disk_bytes(dir: &Path) -> f64 {
    files(dir).map(|file| file.metadata().unwrap().len()).sum::<u64>() as f64
}

fn drop_os_cache(dir: &Path) {
    for file in files(dir) {
        file.sync_data().unwrap();
        fadvise(&file, 0, None, Advice::DontNeed).unwrap();
    }
}
