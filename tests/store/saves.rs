//! What each kind of save holds, how its files are named, and which targets it refuses.

use std::fs;

use emberkv::Pass;
use emberkv::ctr::Save;
use serde_json::json;

use crate::support::*;

#[test]
fn a_checkpoint_has_paddles_layout_and_every_bit_of_every_row() {
    let sandbox = Sandbox::new();
    let table = sandbox.table(json!({"shard_num": 5, "table_id": 2, "zero_init": false}));
    push(&table, [0, 4, 9, u64::MAX], 200.0, 3.0);
    table
        .push(&[14], &[1_234_567.0, 1.0, 0.0, 1e-30, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0])
        .unwrap();
    table.compact(Pass::new().save(Save::Checkpoint, sandbox.path("save")).servers(2)).unwrap();
    let names = ["000-00000", "000-00001", "000-00002", "001-00003", "001-00004"];
    let parts = names.map(|name| sandbox.path(&format!("save/002/part-{name}.gz")));
    assert_eq!(files_in(&sandbox.path("save/002")), parts);
    assert!(read_parts(&parts[4]).into_keys().eq([4, 9, 14]));
    assert_eq!(read_parts(&sandbox.path("save/002")), rows(&table));
}

#[test]
fn a_delta_holds_what_gained_score_and_lists_what_went() {
    let sandbox = Sandbox::new();
    let table = sandbox.table(json!({"shard_num": 1}));
    let save = |kind| {
        let to = table
            .compact(Pass::new().shrink().save(kind, sandbox.path("{n}")))
            .unwrap()
            .saved_to
            .unwrap();
        let scores = read_parts(&to.join("000")).into_iter().map(|(key, row)| (key, row[2]));
        (scores.collect::<Vec<_>>(), read_deleted(&to))
    };
    push(&table, 1..=3, 2.0, 2.0);
    push(&table, [4], 1.0, 1.0);
    assert_eq!(save(Save::Base), (vec![(1, 0.0), (2, 0.0), (3, 0.0)], vec![]));
    push(&table, [1], 1.0, 1.0);
    table.delete(&[3]).unwrap();
    push(&table, [2, 3, 5], 1.0, 0.0);
    assert_eq!(save(Save::Delta), (vec![(1, 1.0)], vec![3, 5]));
    assert_eq!(save(Save::Delta), (vec![], vec![]));
    assert!(sandbox.path("3").exists());
}

#[test]
fn only_saves_for_serving_cut_a_decayed_row_short() {
    let sandbox = Sandbox::new();
    let table = sandbox.table(json!({"shard_num": 1}));
    table.set_day(1).unwrap();
    push(&table, [1], 10.0, 10.0);
    for (kind, values) in [(Save::Checkpoint, 16), (Save::DayEnd, 16), (Save::Base, 7)] {
        table.compact(Pass::new().day(2).save(kind, sandbox.path("save"))).unwrap();
        assert_eq!(read_parts(&sandbox.path("save/000"))[&1].len(), values);
    }
}

#[test]
fn a_hot_save_is_cut_at_the_exact_kth_largest_show() {
    let sandbox = Sandbox::new();
    let table = sandbox.table(json!({"cache_rate": 0.05}));
    (0..100).for_each(|key| push(&table, [key], 100.0 + key as f32 / 1024.0, 1.0));
    let before = rows(&table);
    table.compact(Pass::new().save(Save::Hot, sandbox.path("save"))).unwrap();
    assert!(read_parts(&sandbox.path("save/000_cache/part-000")).into_keys().eq(96..100));
    assert_eq!(rows(&table), before);
}

#[test]
fn a_refused_save_harms_neither_the_target_nor_the_table() {
    let sandbox = Sandbox::new();
    let store = sandbox.open(SMALL).unwrap();
    let [table, other] =
        ["t", "u"].map(|name| store.row_table(name, ctr(json!({"shard_num": 1}))).unwrap());
    let pass = |kind, to: &str| Pass::new().save(kind, sandbox.path(to));
    other.compact(pass(Save::Checkpoint, "theirs")).unwrap();
    for (kind, to) in
        [(Save::Delta, "delta"), (Save::Base, "base"), (Save::Checkpoint, "annotated")]
    {
        table.compact(pass(kind, to)).unwrap();
    }
    sandbox.write("annotated/notes.txt", "mine");
    sandbox.write("file", "mine");
    push(&table, [1], 5.0, 5.0);
    push(&table, [2], 1.0, 0.0);
    let outside = || {
        files_in(&sandbox.path(""))
            .into_iter()
            .filter(|file| !file.starts_with(sandbox.path("store")))
    };
    let contents = || outside().map(|file| (fs::read(&file).unwrap(), file)).collect::<Vec<_>>();
    let before = (rows(&table), contents());

    let refuse = |pass: Pass<'_, Save>, message| {
        assert_refused(table.compact(pass.day(7).shrink()), message)
    };
    refuse(pass(Save::Checkpoint, "theirs"), "a save of another table, `u`");
    refuse(pass(Save::Checkpoint, "delta"), "it holds a delta save");
    refuse(pass(Save::Delta, "base"), "it holds a base save");
    refuse(pass(Save::Hot, "base"), "it holds a base save");
    refuse(pass(Save::Checkpoint, "annotated"), "it holds notes.txt");
    refuse(pass(Save::Delta, "file"), "it is a file");
    refuse(pass(Save::Delta, "file/below"), "file");
    refuse(pass(Save::Delta, "store/runs/save"), "inside the store");
    refuse(pass(Save::Delta, "new").format("padle"), "did you mean `paddle`?");
    assert_eq!((rows(&table), contents(), table.day()), (before.0, before.1, None));
    assert_eq!(table.compact(pass(Save::Delta, "new")).unwrap().saved, 1);
}

#[test]
fn a_dry_run_foretells_the_pass_and_changes_nothing() {
    let sandbox = Sandbox::new();
    let table = sandbox.table(json!({"shard_num": 1}));
    push(&table, 0..5000, 1.0, 0.0);
    push(&table, 0..2000, 3.0, 2.0);
    let before = rows(&table);
    let pass = || Pass::new().day(5).shrink().save(Save::Delta, sandbox.path("save"));
    let foretold = table.compact(pass().dry_run()).unwrap();
    assert!(rows(&table) == before && table.day().is_none() && !sandbox.path("save").exists());
    assert_eq!((foretold.kept, foretold.dropped, foretold.saved), (2000, 3000, 2000));
    assert_eq!(table.compact(pass()).unwrap(), foretold);
}
