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

fn mount(dir: &Path) {
    fs::create_dir_all(dir).unwrap();
    let mut command = Command::new("mount");
    assert!(
        command
            .args(["-t", "tmpfs", "-o", "size=40m", "small"])
            .arg(dir)
            .status()
            .unwrap()
            .success()
    );
}

fn fill(ballast: &Path, left: u64) {
    let mut file = fs::File::create(ballast).unwrap();
    while file.write_all(&[1; 1 << 16]).is_ok() {}
    file.set_len(file.metadata().unwrap().len() - left).unwrap();
}

/// A full disk is passed over, also by a file that has begun on it, and only all of them are an error.
fn on_several_small_disks(place: &Path) {
    let disks = ["a", "b", "c"].map(|name| place.join(name));
    disks.iter().for_each(|disk| mount(disk));
    fill(&disks[1].join("ballast"), 200_000);
    let open = || {
        options()
            .data_dirs(disks[1..].iter().map(|disk| disk.join("data")))
            .open(disks[0].join("store"))
            .unwrap()
    };
    let (store, mut value) = (open(), vec![0; 10 << 20]);
    fastrand::fill(&mut value);
    let table = store.table("values", emberkv::Raw).unwrap();
    (0..6).for_each(|key| table.put([key], &value).unwrap());
    assert!(table.put([6], &value).unwrap_err().to_string().contains("any of the store's 3 disks"));
    assert_eq!(
        Vec::from_iter(store.stats().unwrap().disks.iter().map(|disk| disk.disk_bytes >> 20)),
        [30, 0, 30]
    );
    store.close().unwrap();

    // Its room makes the second disk the choice, until the value turns out to be too large for it.
    fill(&disks[1].join("ballast"), 17 << 20);
    let (store, key) = (open(), [0]);
    let table = store.table("values", emberkv::Raw).unwrap();
    table.delete(key).and_then(|()| table.compact(emberkv::Pass::new())).unwrap();
    for _ in 0..20 {
        table.put(key, &value).and_then(|()| store.commit()).unwrap();
        assert_eq!(table.get(key).unwrap().unwrap(), value);
        table.delete(key).and_then(|()| table.compact(emberkv::Pass::new())).unwrap();
    }
}

pub fn on_a_small_disk(place: &Path, rounds: usize, seed: u64) {
    on_several_small_disks(place);
    let (mut history, mut random) =
        (History::new(Disk::new(place), seed), fastrand::Rng::with_seed(seed));
    let (root, ballast) = (history.disk.root(), history.disk.root().join("ballast"));
    mount(&root);
    history.orders.is_unwatched = true;
    for _ in 0..rounds {
        fill(&ballast, random.u64(..300_000));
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
