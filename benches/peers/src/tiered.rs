//! A table eight times the budget: load, training, disk use and a shrink pass.

use std::fs::File;
use std::path::Path;

use rustix::fs::{Advice, fadvise};
use walkdir::WalkDir;

use crate::sides::{Ember, Rocks, Side};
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

/// What one side measured, in order, and the answers that it gave at the end.
struct Outcome {
    figures: Vec<(&'static str, f64)>,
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

        println!("\nD = {dim}, {rows} rows, {} MiB of memory\n", memory >> 20);
        println!("| Work | emberkv | Peer | Ratio |\n|---|--:|--:|--:|");
        for (at, (name, figure)) in ours.figures.iter().enumerate() {
            let theirs = peer.as_ref().map_or(f64::NAN, |peer| peer.figures[at].1);
            let ratio = if name.starts_with("Disk") { figure / theirs } else { theirs / figure };
            println!("| {name} | {figure:.0} | {theirs:.0} | {ratio:.2}× |");
        }
        if let Some(peer) = peer {
            for (ours, theirs) in ours.answers.iter().zip(&peer.answers) {
                assert!(
                    (ours - theirs).abs() <= 1e-4 * theirs.abs() + 1e-4,
                    "{ours} is not {theirs}"
                );
            }
            println!("\nBoth gave the same {} values.", ours.answers.len());
        }
    }
}

fn measure(side: &mut dyn Side, dir: &Path, dim: usize, rows: u64, batches: usize) -> Outcome {
    let mut figures = Vec::new();
    let mut pulled = vec![0.0; BATCH * (3 + dim)];
    let gradients: Vec<_> = (0..3).map(|seed| pushes(dim, true, seed)).collect();
    let every_key: Vec<_> = (0..rows).map(scattered).collect();
    let push_all = |side: &mut dyn Side, values: &[f32]| {
        every_key.chunks(BATCH).for_each(|keys| side.push(keys, &values[..keys.len() * (4 + dim)]));
        side.commit();
    };
    let per_row = |figure: f64| figure / rows as f64;

    // Paddle's first push does not train the embedding and the peer's does, so it has no gradient.
    let first = pushes(dim, false, 3);
    figures.push(("Load and commit, ns a row", per_row(time(|| push_all(side, &first)))));
    figures.push((
        "Update every row and commit, ns a row",
        per_row(time(|| push_all(side, &gradients[0]))),
    ));

    let mut train = |side: &mut dyn Side, keys: &[u64]| {
        for (keys, values) in keys.chunks(BATCH).zip(gradients.iter().cycle()) {
            side.pull(keys, &mut pulled);
            side.push(keys, values);
        }
    };
    let (mut between_commits, mut at_commits) = (Vec::new(), Vec::new());
    for (skew, count, name) in [
        (Skew::Zipf, batches, "Pull + push, Zipf, ns a key"),
        (Skew::Uniform, batches / 3, "Pull + push, uniform, ns a key"),
    ] {
        let (warm_up, keys) =
            (skew.batches(rows, count / 4, scattered, 1), skew.batches(rows, count, scattered, 2));
        train(side, &warm_up);
        // The size swings between merges, so it is sampled all along.
        let spent = keys.chunks(count.div_ceil(10) * BATCH).map(|keys| {
            between_commits.push(disk_bytes(dir));
            time(|| train(side, keys))
        });
        figures.push((name, spent.sum::<f64>() / keys.len() as f64));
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
        "Pull + push, Zipf, OS cache dropped, ns a key",
        cold.sum::<f64>() / keys.len() as f64,
    ));

    files(dir).for_each(|mut file| drop(std::io::copy(&mut file, &mut std::io::sink())));
    train(side, &Skew::Zipf.batches(rows, batches / 10, scattered, 4));
    side.commit();
    figures.push(("Shrink pass, ns a row", per_row(time(side.pass(None)))));
    let mean = |samples: &[f64]| per_row(samples.iter().sum::<f64>() / samples.len() as f64);
    figures.push(("Disk while training, at a commit, bytes a row", mean(&at_commits)));
    figures.push(("Disk while training, between commits, bytes a row", mean(&between_commits)));
    figures.push(("Disk after the pass, bytes a row", per_row(disk_bytes(dir))));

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
