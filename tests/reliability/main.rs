//! Crashes, power cuts, failed calls, damage and full disks, against a model of what was acknowledged.
//!
//! With no arguments each campaign runs briefly from a fixed seed. `ROUNDS` and `SEED` in the
//! environment make longer runs, and arguments pick campaigns. It needs Linux.

mod crashes;
mod damage;
mod disk;
mod fuzzing;
mod model;
mod released;
mod scarcity;
mod soak;
mod system_calls;
mod targets;

use std::path::Path;
use std::time::Instant;

/// A campaign takes a number of rounds and a seed, and says what it saw.
type Campaign = fn(usize, u64) -> String;

const CAMPAIGNS: [(&str, Campaign, usize); 11] = [
    ("released", released::opens_whole, 1),
    ("random-faults", crashes::at_random, 500),
    ("each-fault", crashes::in_turn, 300),
    ("lost-syncs", crashes::are_noticed_without_syncs, 1),
    ("recovery", crashes::during_recovery, 200),
    ("damage", damage::at_random, 400),
    ("snapshots", crashes::snapshots_of_a_live_store, 40),
    ("full-disk", scarcity::full_disk, 6),
    ("few-files", scarcity::few_files, 12),
    ("soak", soak::levels_off, 16),
    ("fuzz", fuzzing::blindly, 2000),
];

/// A directory in memory, where syncs are quick and no inode number is used twice.
fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm").unwrap()
}

fn files_in(dir: &Path) -> impl Iterator<Item = walkdir::DirEntry> {
    walkdir::WalkDir::new(dir).sort_by_file_name().into_iter().flatten()
}

fn copy(from: &Path, to: &Path) {
    for entry in files_in(from) {
        let copy = to.join(entry.path().strip_prefix(from).unwrap());
        if entry.file_type().is_dir() {
            std::fs::create_dir_all(copy)
        } else {
            std::fs::copy(entry.path(), copy).map(drop)
        }
        .unwrap();
    }
}

fn main() {
    // A cache refuses a directory that others can write to.
    rustix::process::umask(0o022.into());
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match &Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["child", orders] => return crashes::child(&serde_json::from_str(orders).unwrap()),
        ["on-a-small-disk", dir, rounds, seed] => {
            return scarcity::on_a_small_disk(
                dir.as_ref(),
                rounds.parse().unwrap(),
                seed.parse().unwrap(),
            );
        }
        ["mixed-load", dir, seconds] => {
            return soak::mixed_load(dir.as_ref(), seconds.parse().unwrap());
        }
        ["write-seeds", dir] => return fuzzing::write_seeds(dir.as_ref()),
        ["make-fixture", dir] => return released::make(dir.as_ref()),
        _ => {}
    }
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let (seed, chosen) = (
        number("SEED").unwrap_or(1),
        Vec::from_iter(arguments.iter().take_while(|word| !word.starts_with('-'))),
    );
    // Not every machine lets a user mount a disk.
    let is_usual = |name: &str| {
        name != "full-disk" || arguments.iter().any(|word| word == "--include-ignored")
    };
    let is_chosen =
        |name: &str| chosen.is_empty() && is_usual(name) || chosen.iter().any(|word| *word == name);
    for (name, run, brief) in CAMPAIGNS.into_iter().filter(|(name, ..)| is_chosen(name)) {
        let (start, seen) =
            (Instant::now(), run(number("ROUNDS").map_or(brief, |rounds| rounds as usize), seed));
        println!("{name}, seed {seed}: {seen} ({:.0} s)", start.elapsed().as_secs_f64());
    }
}
