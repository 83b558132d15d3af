//! Passes that a store runs by itself.

use std::time::Duration;

use emberkv::ctr::Save;
use emberkv::{Ctr, Pass, PassPolicy, Store};
use serde_json::json;

use crate::support::*;

fn every(millis: u64, pass: Pass<'_, Save>) -> PassPolicy<Save> {
    PassPolicy::every(Duration::from_millis(millis), pass)
}

fn saves_in(sandbox: &Sandbox) -> Vec<(u64, String)> {
    let read = |entry: std::fs::DirEntry| {
        let manifest = std::fs::read(entry.path().join("manifest.json")).ok()?;
        let kind = serde_json::from_slice::<serde_json::Value>(&manifest).ok()?["kind"]
            .as_str()?
            .to_owned();
        Some((entry.file_name().to_str()?.parse().ok()?, kind))
    };
    let mut saves =
        Vec::from_iter(sandbox.path("out").read_dir().unwrap().flatten().filter_map(read));
    saves.sort();
    saves
}

#[test]
fn policies_outlive_a_reopen_and_keep_the_last_bases_with_their_deltas() {
    let (sandbox, to) = (Sandbox::new(), "out/{n}");
    let table = sandbox.table(json!({"shard_num": 1}));
    push(&table, 0..100, 9.0, 9.0);
    let daily = every(150, Pass::new().shrink().save(Save::Base, sandbox.path(to)));
    table.set_policy("daily", daily.keep(2).set_day()).unwrap();
    table.set_policy("often", every(40, Pass::new().save(Save::Delta, sandbox.path(to)))).unwrap();
    drop(table);

    let store = sandbox.open(8 << 20).unwrap();
    let stats = || store.stats().unwrap().tables.remove(0);
    wait_until(|| stats().saves > 30);
    // A policy that is removed during its pass deletes nothing after it, so both are put off first.
    let table = store.row_table("t", Ctr::default()).unwrap();
    let rare = |kind| every(3_600_000, Pass::new().save(kind, sandbox.path(to)));
    table.set_policy("often", rare(Save::Delta)).unwrap();
    table.set_policy("daily", rare(Save::Base).keep(2)).unwrap();
    let bases = || saves_in(&sandbox).iter().filter(|save| save.1 == "base").count();
    wait_until(|| !stats().is_in_pass && bases() == 2 && saves_in(&sandbox)[0].1 == "base");
    ["daily", "often"].into_iter().for_each(|name| store.remove_policy("t", name).unwrap());
    wait_until(|| !stats().is_in_pass);
    let last = stats();
    store.close().unwrap();
    assert!(last.day > Some(20_000) && last.passes.len() == 20 && last.policies.is_empty());
    let saves = saves_in(&sandbox);
    assert!(saves[0].0 > 1 && saves[0].1 == "base", "{saves:?}");
    assert!(saves.iter().map(|save| save.0).eq(saves[0].0..=last.saves));
    assert_eq!(bases(), 2, "{saves:?}");
}

#[test]
fn a_failure_is_shown_and_tried_again_and_a_copy_runs_nothing() {
    let sandbox = Sandbox::new();
    let store = sandbox.open(8 << 20).unwrap();
    let table = store.row_table("t", ctr(json!({"shard_num": 1}))).unwrap();
    let obstacle = sandbox.write("out/1/notes.txt", "mine");
    table
        .set_policy("p", every(10, Pass::new().save(Save::Base, sandbox.path("out/{n}"))).keep(1))
        .unwrap();
    let error = |store: &Store| {
        store.stats().unwrap().tables[0].policies["p"].last_error.clone().unwrap_or_default()
    };
    wait_until(|| error(&store).contains("notes.txt"));
    store.snapshot(sandbox.path("copy")).unwrap();
    let copy = Store::options().open(sandbox.path("copy")).unwrap();
    std::fs::remove_file(obstacle).unwrap();
    wait_until(|| store.stats().unwrap().tables[0].saves > 3);
    assert!(error(&store).is_empty() && error(&copy).contains("set it again"));
    assert_eq!(copy.stats().unwrap().tables[0].saves, 0);
}

#[test]
fn a_policy_that_could_not_work_is_refused() {
    let sandbox = Sandbox::new();
    let table = sandbox.table(json!({}));
    let set = |policy| table.set_policy("p", policy);
    let save = |kind| Pass::new().save(kind, sandbox.path("out"));
    assert_refused(set(every(9000, save(Save::Delta))), "{n} in its path");
    assert_refused(set(every(9000, save(Save::Base)).keep(3)), "{n} in its path");
    assert_refused(set(every(9000, save(Save::Base).format("csv"))), "unknown format `csv`");
    assert_refused(set(every(9000, Pass::new().day(3))), "a fixed day");
    assert_refused(set(every(0, Pass::new())), "interval");
}

#[test]
fn keep_deletes_only_its_own_saves_and_a_busy_policy_lets_others_in() {
    let sandbox = Sandbox::new();
    let table = sandbox.table(json!({"shard_num": 1}));
    let save = || Pass::new().save(Save::Checkpoint, sandbox.path("out/{n}"));
    table.set_policy("busy", every(1, save()).keep(1)).unwrap();
    let mine = table.compact(save()).unwrap().saved_to.unwrap();
    wait_until(|| saves_in(&sandbox).last().is_some_and(|last| last.0 > 8));
    drop(table);
    assert!(mine.exists() && saves_in(&sandbox).len() <= 3);
}
