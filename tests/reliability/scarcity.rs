//! A disk that is really full, and a low limit on open files.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use crate::crashes::History;
use crate::disk::Disk;
use crate::model::options;
use crate::{files_in, scratch};

/// After an error, work goes on, and the store then has no file that it does not list.
fn assert_recovers(history: &mut History, said: &str, make_room: impl FnOnce(&mut History)) {
    make_room(history);
    history.verify(said).unwrap_or_else(|cause| panic!("{cause}:\n{said}"));
    let said = history.run(20);
    assert!(!said.contains("failed"), "{said}");
    history.verify(&said).unwrap();
    let store = history.disk.root().join("store");
    let data = files_in(&store)
        .filter(|file| file.path().extension().is_some_and(|end| end == "run" || end == "blob"));
    assert_eq!(data.count() as u64, options().check(&store).unwrap().files);
}

pub fn full_disk(rounds: usize, seed: u64) -> String {
    let (dir, mut command) = (scratch(), Command::new("unshare"));
    command
        .args(["--map-root-user", "--mount"])
        .arg(std::env::current_exe().unwrap())
        .arg("on-a-small-disk");
    let status =
        command.arg(dir.path()).args([rounds.to_string(), seed.to_string()]).status().unwrap();
    assert!(status.success(), "this needs the right to make a private mount namespace");
    format!("{rounds} times full")
}

pub fn on_a_small_disk(place: &Path, rounds: usize, seed: u64) {
    let (mut history, mut random) =
        (History::new(Disk::new(place), seed), fastrand::Rng::with_seed(seed));
    let (root, ballast) = (history.disk.root(), history.disk.root().join("ballast"));
    assert!(
        Command::new("mount")
            .args(["-t", "tmpfs", "-o", "size=40m", "small"])
            .arg(&root)
            .status()
            .unwrap()
            .success()
    );
    history.orders.is_unwatched = true;
    for _ in 0..rounds {
        let mut file = fs::File::create(&ballast).unwrap();
        while file.write_all(&[1; 1 << 16]).is_ok() {}
        file.set_len(file.metadata().unwrap().len() - random.u64(..300_000)).unwrap();
        drop(file);
        history.orders.commits_by_itself = random.bool();
        let said = history.run(2000);
        assert!(said.contains("No space left"), "{said}");
        assert_recovers(&mut history, &said, |_| fs::remove_file(&ballast).unwrap());
    }
}

pub fn few_files(rounds: usize, seed: u64) -> String {
    let (dir, mut random) = (scratch(), fastrand::Rng::with_seed(seed));
    let mut history = History::new(Disk::new(dir.path()), seed);
    history.orders.is_unwatched = true;
    for _ in 0..rounds {
        history.orders.most_files = Some(random.u64(4..40));
        let said = history.run(2000);
        assert!(said.contains("Too many open files"), "{said}");
        assert_recovers(&mut history, &said, |history| history.orders.most_files = None);
    }
    format!("{rounds} times out of files")
}
