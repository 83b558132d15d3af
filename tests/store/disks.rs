//! A store over several directories.

use std::fs;

use emberkv::{Raw, Store};
use serde_json::json;

use crate::support::*;

/// Rows, a tag and large values in the store and the directories `a` and `b`.
fn spread(sandbox: &Sandbox) -> Vec<String> {
    push(&sandbox.table(json!({})), 0..500, 1.0, 1.0);
    let store = Store::options()
        .data_dirs(["a", "b"].map(|dir| sandbox.path(dir)))
        .open(sandbox.path("store"))
        .unwrap();
    let (rows, values) =
        (store.row_table("t", ctr(json!({}))).unwrap(), store.table("v", Raw).unwrap());
    for round in 0..3 {
        push(&rows, 400..3000, 2.0, 1.0);
        (0..9).for_each(|key| values.put([round, key], &[key; 200_000]).unwrap());
        store.tag(&format!("round-{round}")).unwrap();
    }
    assert!(store.stats().unwrap().disks.iter().all(|disk| disk.disk_bytes > 0));
    store.close().unwrap();
    sandbox.scan("store")
}

#[test]
fn a_drained_directory_leaves_every_row_value_and_tag() {
    let sandbox = Sandbox::new();
    let before = spread(&sandbox);
    let tagged = sandbox.scan("store --tag round-0");
    sandbox.run("snapshot store copy");
    for dir in ["a", "b"] {
        assert!(sandbox.json(&format!("drain store {dir}"))["moved_bytes"].as_u64() > Some(0));
        fs::remove_dir(sandbox.path(dir)).unwrap();
        sandbox.run("check store");
        assert_eq!(
            (&sandbox.scan("store"), &sandbox.scan("store --tag round-0")),
            (&before, &tagged)
        );
    }
    assert_eq!(
        (sandbox.scan("copy"), sandbox.json("stats store")["tables"][1]["rows"].as_u64()),
        (before, Some(27))
    );
    sandbox.fails("drain store store", 2, "not a data directory");
    sandbox.run("restore store round-0 --data-dir c");
    assert_eq!(sandbox.scan("store"), tagged);
}

#[test]
fn a_missing_directory_is_an_error_until_it_is_back_or_named() {
    let sandbox = Sandbox::new();
    let before = spread(&sandbox);
    fs::rename(sandbox.path("a"), sandbox.path("moved")).unwrap();
    // A disk that is not mounted leaves an empty directory.
    fs::create_dir(sandbox.path("a")).unwrap();
    for command in [
        "stats store",
        "stats store --data-dir a",
        "scan store t --tag round-0",
        "snapshot store copy",
    ] {
        sandbox.fails(command, 1, "a is a data directory of the store");
    }
    sandbox.fails("check store", 3, "failed");
    assert!(sandbox.json("repair store --to rebuilt")["losses"][0]["lost_rows"].as_u64() > Some(0));
    sandbox.run("stats store --data-dir moved");
    fs::rename(sandbox.path("store"), sandbox.path("renamed")).unwrap();
    assert_eq!(sandbox.scan("renamed"), before);
    fs::remove_file(sandbox.path("renamed/DISKS")).unwrap();
    sandbox.fails("stats renamed", 3, "it is missing");
    sandbox.run("repair renamed --to whole --data-dir moved --data-dir b");
    assert_eq!(sandbox.scan("whole"), before);
}

#[test]
fn two_stores_never_share_a_directory() {
    let sandbox = Sandbox::new();
    let before = spread(&sandbox);
    assert!(
        std::process::Command::new("cp")
            .arg("-r")
            .args(["store", "copy"].map(|dir| sandbox.path(dir)))
            .status()
            .unwrap()
            .success()
    );
    sandbox.fails("compact copy", 2, "copy a store with `snapshot`");
    sandbox.run("stats store --data-dir spare");
    sandbox.write("mine/notes.txt", "text");
    for (dir, cause) in [
        ("a", "store has it"),
        ("spare", "store has it"),
        ("mine", "it holds files"),
        ("store/more", "inside a store"),
    ] {
        sandbox.fails(&format!("create other t --accessor bytes --data-dir {dir}"), 2, cause);
    }
    sandbox.fails("compact store t --save base --to a/out", 2, "inside the store");
    assert_eq!(sandbox.scan("store"), before);
}
