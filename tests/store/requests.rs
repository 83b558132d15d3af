//! Commands on a store that another process has open.

use std::process::Stdio;

use serde_json::json;

use crate::support::*;

#[test]
fn the_owner_compacts_describes_and_copies_its_store() {
    let sandbox = Sandbox::new();
    let table = sandbox.table(json!({"shard_num": 1}));
    push(&table, 0..50, 9.0, 9.0);
    push(&table, 50..80, 1.0, 0.0);
    assert_eq!(sandbox.json("stats store")["tables"][0]["would_drop"], 30);
    let report = sandbox.json("compact store --shrink --save base --to out/{n}");
    assert_eq!(
        (&report["dropped"], read_parts(&sandbox.path("out/1/000")).len(), table.len()),
        (&json!(30), 50, 50)
    );
    push(&table, [99], 1.0, 1.0);
    sandbox.run("snapshot store copy");
    assert_eq!(sandbox.scan("copy").len(), 51);

    let policies =
        sandbox.json("policy store t daily --every 1d --shrink --save base --to out/{n} --keep 7");
    assert_eq!(policies["policies"]["daily"]["every_seconds"], 86_400.0);
    assert!(
        sandbox.run("stats store").contains("daily")
            && sandbox.run("policy store t daily --delete").contains("no policies")
    );
    sandbox.fails("policy store t daily --delete", 1, "has no policy `daily`");
    sandbox.fails("policy store t daily --shrink", 2, "--every");
    sandbox.fails("compact store --save weekly --to out", 2, "unknown save `weekly`");
    sandbox.fails("compact store other", 1, "unknown table `other`");
    assert!(
        files_in(&sandbox.path("store"))
            .iter()
            .all(|file| !file.to_string_lossy().contains("REQUEST"))
    );
}

#[test]
fn a_pass_ends_when_it_is_cancelled_or_either_side_goes() {
    let sandbox = Sandbox::new();
    let store = sandbox.open(8 << 20).unwrap();
    push(&store.row_table("t", ctr(json!({}))).unwrap(), 0..5000, 1.0, 0.0);
    let is_in_pass = || store.stats().unwrap().tables[0].is_in_pass;
    let start = || {
        let asker = sandbox
            .command("compact store --shrink --rate 1B")
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        wait_until(is_in_pass);
        asker
    };
    let assert_hears = |asker: std::process::Child, message| {
        let output = asker.wait_with_output().unwrap();
        assert!(
            output.status.code() == Some(1)
                && String::from_utf8_lossy(&output.stderr).contains(message),
            "{output:?}"
        );
    };
    let mut asker = start();
    asker.kill().and_then(|()| asker.wait()).unwrap();
    wait_until(|| !is_in_pass());

    let asker = start();
    assert_eq!(sandbox.json("compact store --cancel")["cancelled"], json!(["t"]));
    assert_hears(asker, "cancelled");

    let asker = start();
    store.clone().close().unwrap();
    assert_hears(asker, "is closed");
    assert_eq!(sandbox.scan("store").len(), 5000);
}

#[test]
fn a_directory_cannot_be_added_to_an_open_store() {
    let sandbox = Sandbox::new();
    let _owner = sandbox.table(json!({}));
    sandbox.fails("stats store --data-dir more", 1, "is already open");
}
