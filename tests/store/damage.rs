//! A flipped bit, a cut or missing file and a rollback give an error, never a wrong answer.

use std::fs;
use std::path::Path;

use emberkv::{Ctr, Error, Result};
use serde_json::json;

use crate::support::*;

fn copy(from: &Path, to: &Path) {
    let _ = fs::remove_dir_all(to);
    for file in files_in(from) {
        let copy = to.join(file.strip_prefix(from).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(file, copy).unwrap();
    }
}

fn read_all(sandbox: &Sandbox) -> Result<(Vec<Option<Vec<f32>>>, Rows)> {
    let table = sandbox.open(SMALL)?.row_table("t", Ctr::default())?;
    Ok((table.get_rows(&Vec::from_iter(0..3000))?, table.scan()?.collect::<Result<_>>()?))
}

#[test]
fn damage_to_any_file_is_an_error_or_harmless() {
    let sandbox = Sandbox::new();
    for keys in [0..2000, 1900..2500] {
        push(&sandbox.table(json!({})), keys, 20.0, 9.0);
    }
    let (store, pristine, expected) =
        (sandbox.path("store"), sandbox.path("pristine"), read_all(&sandbox).unwrap());
    copy(&store, &pristine);
    let (runs, others): (Vec<_>, Vec<_>) =
        files_in(&store).into_iter().partition(|file| file.starts_with(store.join("runs")));
    let mut random = fastrand::Rng::with_seed(7);
    for round in 0..300 {
        copy(&pristine, &store);
        let file = random.choice(if round % 2 == 0 { &runs } else { &others }).unwrap();
        let mut bytes = fs::read(file).unwrap();
        let at = random.usize(..bytes.len());
        match round % 5 {
            0 => bytes.truncate(at),
            _ => bytes[at] ^= 1 << random.u8(..8),
        }
        if round % 11 == 0 { fs::remove_file(file) } else { fs::write(file, bytes) }.unwrap();
        match read_all(&sandbox) {
            Ok(found) => assert!(found == expected && !runs.contains(file), "{file:?} at {at}"),
            Err(error) => {
                std::assert_matches!(error, Error::Corrupt { .. }, "{file:?} at {at}")
            }
        }
    }
}

#[test]
fn a_rollback_of_sled_is_caught_and_deletes_nothing() {
    let sandbox = Sandbox::new();
    push(&sandbox.table(json!({})), 0..100, 1.0, 0.0);
    copy(&sandbox.path("store/sled"), &sandbox.path("old"));
    push(&sandbox.table(json!({})), 100..200, 1.0, 0.0);
    let runs = files_in(&sandbox.path("store/runs"));
    copy(&sandbox.path("old"), &sandbox.path("store/sled"));
    sandbox.fails("stats store", 3, "not the marker's");
    assert_eq!(files_in(&sandbox.path("store/runs")), runs);
}

#[test]
fn repair_does_not_follow_a_rollback_of_sled_when_the_marker_is_lost_too() {
    let sandbox = Sandbox::new();
    push(&sandbox.table(json!({})), 0..100, 1.0, 0.0);
    copy(&sandbox.path("store/sled"), &sandbox.path("old"));
    push(&sandbox.table(json!({})), 0..100, 1.0, 0.0);
    copy(&sandbox.path("old"), &sandbox.path("store/sled"));
    let mut marker = fs::read(sandbox.path("store/MARKER")).unwrap();
    marker[40] ^= 1;
    sandbox.write("store/MARKER", marker);
    sandbox.fails("repair store --to new", 3, "newer than the last commit");
}

#[test]
fn the_command_line_checks_repairs_and_copies() {
    let sandbox = Sandbox::new();
    for keys in [0..2000, 0..1000] {
        push(&sandbox.table(json!({})), keys, 1.0, 0.0);
    }
    let owner = sandbox.open(SMALL).unwrap();
    sandbox.run("snapshot store backup");
    sandbox.fails("check store", 1, "already open");
    drop(owner);
    assert_eq!(sandbox.json("check backup")["damage"], json!([]));
    sandbox.fails("snapshot store backup", 2, "new or empty");

    fs::remove_dir_all(sandbox.path("store/sled")).unwrap();
    sandbox.fails("check store", 3, "1 of its files");
    assert!(sandbox.run("repair store --to whole").ends_with("with nothing lost.\n"));
    assert_eq!(sandbox.scan("whole"), sandbox.scan("backup"));

    // Without its newest run, no row of that shard can be known to be current.
    fs::remove_file(files_in(&sandbox.path("store/runs")).pop().unwrap()).unwrap();
    let (loss, rest) =
        (sandbox.json("repair store --to rest")["losses"][0].take(), sandbox.scan("rest"));
    assert_eq!(
        (&loss["kept"], &loss["lost_rows"]),
        (&rest.len().into(), &(2000 - rest.len()).into())
    );
    let whole = sandbox.scan("whole");
    assert!(
        (1800..1950).contains(&rest.len())
            && rest.iter().all(|row| whole.binary_search(row).is_ok())
    );
}

#[test]
fn a_commit_that_reached_sled_but_not_the_marker_counts() {
    let sandbox = Sandbox::new();
    push(&sandbox.table(json!({})), 0..100, 1.0, 0.0);
    let marker = fs::read(sandbox.path("store/MARKER")).unwrap();
    push(&sandbox.table(json!({})), 100..200, 1.0, 0.0);
    sandbox.write("store/MARKER", marker);
    sandbox.write("store/sled/snap.0000000000000001.generating", "half a snapshot");
    sandbox.write("store/runs/9999999999.run", "half a run");
    assert_eq!(rows(&sandbox.table(json!({}))).len(), 200);
    assert!(!sandbox.path("store/runs/9999999999.run").exists());
}

#[test]
fn a_push_that_meets_damage_is_not_half_committed() {
    let sandbox = Sandbox::new();
    push(&sandbox.table(json!({})), 0..2000, 1.0, 0.0);
    let store = sandbox.open(SMALL).unwrap();
    let table = store.row_table("t", Ctr::default()).unwrap();
    let run = files_in(&sandbox.path("store/runs")).remove(7);
    let whole = fs::read(&run).unwrap();
    fs::write(&run, &whole[..100]).unwrap();
    assert_refused(table.push(&Vec::from_iter(0..2000), &[1.0; 24_000]), "has been cut short");
    assert_refused(store.close(), "stopped after a failure");
    fs::write(&run, whole).unwrap();
    assert!(rows(&sandbox.table(json!({}))).values().all(|row| row[3] == 1.0));
}
