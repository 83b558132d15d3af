//! Imports take Paddle's folders as they come, and refuse a bad one whole.

use std::fs;

use emberkv::ctr::Save;
use emberkv::{Export, Import, Pass};
use serde_json::json;

use crate::support::*;

const LINE: &str = "1 0 0.5 3 1 0.25 0.125";

#[test]
fn a_folder_reads_the_same_however_it_was_copied() {
    let sandbox = Sandbox::new();
    sandbox.write("clean/000/part-000-00000", format!("2 {LINE}\n7 9 9 9 9 9 9 9\n"));
    sandbox.write("clean/000/part-000-00001", format!("7 {LINE} 1 2 3\n7 {LINE}\n"));
    sandbox.write(
        "messy/004/part-000-00000",
        format!("\u{feff}\r\n2  {LINE} \r\n\r\n7 9 9 9 9 9 9 9\t\r\n"),
    );
    sandbox.write("messy/004/part-001-00001.gz", gzip(&format!("7 {LINE}\n")));
    sandbox.write("clean/001_deleted", "not of this table");
    for stray in ["_SUCCESS", ".DS_Store", ".part-000-00000.crc", "part-000-00001.tmp"] {
        sandbox.write(&format!("messy/004/{stray}"), "stray");
    }
    for (at, path) in ["clean", "clean/000", "messy --threads 1", "messy/004/"].iter().enumerate() {
        assert_eq!(sandbox.json(&format!("import {at} t {path} --set embedx_dim=2"))["rows"], 2);
        let row = "slot=1.0 unseen_days=0.0 delta_score=0.5 show=3.0 click=1.0 embed_w=0.25 embed_state=[0.125]";
        assert_eq!(sandbox.scan(&at.to_string()), [format!("2 {row}"), format!("7 {row}")]);
    }
}

#[test]
fn a_bad_part_names_its_line_and_changes_nothing() {
    let sandbox = Sandbox::new();
    let table = sandbox.table(json!({}));
    push(&table, 0..10, 1.0, 0.0);
    let before = rows(&table);
    let good: String = (0..5000).map(|key| format!("{key} {LINE}\n")).collect();
    sandbox.write("model/000/part-000-00000", &good);
    let cases = [
        (format!("5 {LINE} 1\n"), "line 2: expected 7 or 16 values after the key, found 8"),
        ("5 1 0\n".into(), "line 2: expected 7 or 16 values after the key, found 2"),
        ("5 1 0 0 3x 1 0 0\n".into(), "line 2: value 4 is \"3x\", not a number"),
        (format!("-5 {LINE}\n"), "line 2: the key \"-5\" is not"),
        ("5 1 0 0 3 1 -nan inf\n".into(), "line 2: a value is not finite"),
        ("5 1 0 0 3 1 0 1e39\n".into(), "line 2: a value is not finite"),
        ("5 1 0 0 -3 1 0 0\n".into(), "line 2: show or click is negative"),
        ("5 1 0.5 0 3 1 0 0\n".into(), "line 2: 0.5 is not a number of days"),
        (format!("5 {LINE}"), "line 2: it has no newline"),
    ];
    let import = || Import::new(sandbox.path("model")).day(9);
    for (line, message) in cases {
        sandbox.write("model/000/part-000-00001", format!("3 {LINE}\n{line}"));
        assert_refused(table.import_from(import()), &format!("part-000-00001, {message}"));
    }
    for len in [0, 1, 400, gzip(&good).len() - 1] {
        sandbox.write("cut/part-000-00000.gz", &gzip(&good)[..len]);
        assert_refused(
            table.import_from(Import::new(sandbox.path("cut"))),
            "part-000-00000.gz, line",
        );
    }
    sandbox.write("model/000/part-000-00001", "5 1 0 0 3 1 -nan inf\n");
    let third = sandbox.write("model/000/part-000-00003", "");
    assert_refused(table.import_from(import()), "the file of shard 2 is missing");
    assert_eq!((rows(&table), table.day()), (before, None));

    fs::remove_file(third).unwrap();
    let report = table.import_from(import().skip_non_finite()).unwrap();
    assert_eq!((report.imported, report.skipped, report.rows), (5000, 1, 5000));
}

#[test]
fn the_keys_reveal_a_missing_last_shard() {
    let sandbox = Sandbox::new();
    for shard in 0..3 {
        let lines: String = (0..50).map(|n| format!("{} {LINE}\n", 4 * n + shard)).collect();
        sandbox.write(&format!("model/000/part-000-0000{shard}"), lines);
    }
    sandbox.fails("import store t model", 2, "the files from shard 3 on are missing");
    assert_eq!(sandbox.json("stats store")["tables"], json!([]));
}

#[test]
fn a_manifest_catches_cut_files_other_options_and_deltas_out_of_order() {
    let (sandbox, elsewhere) = (Sandbox::new(), Sandbox::new());
    let (table, server) = (sandbox.table(json!({"shard_num": 2})), elsewhere.table(json!({})));
    for (kind, keys) in [(Save::Base, 0..10), (Save::Delta, 5..20), (Save::Delta, 20..30)] {
        push(&table, keys.clone(), 2.0, 2.0);
        table.delete(&[keys.start - keys.start.min(1)]).unwrap();
        table.compact(Pass::new().save(kind, sandbox.path("{n}"))).unwrap();
    }
    let import = |name| server.import_from(Import::new(sandbox.path(name)));
    assert_refused(import("2"), "follows one that the table has not imported");
    import("1").unwrap();
    assert_refused(import("3/000"), "follows one that the table has not imported");
    assert_eq!(import("2").unwrap().deleted, 1);
    assert_refused(import("2"), "has already imported that");
    assert_refused(
        server.import_from(Import::new(sandbox.path("3")).format("downpour")),
        "it is paddle, not downpour",
    );

    let manifest = fs::read_to_string(sandbox.path("3/manifest.json")).unwrap();
    for damaged in
        ["", &manifest.replace("emberkv-", "ember-"), &manifest.replace("\"now\": 0", "\"now\": 1")]
    {
        sandbox.write("3/manifest.json", damaged);
        assert_refused(import("3"), "manifest.json is damaged");
    }
    sandbox.write("3/manifest.json", manifest);

    let part = sandbox.path("3/000/part-000-00001");
    let text = fs::read_to_string(&part).unwrap();
    fs::write(&part, text.split_once('\n').unwrap().1).unwrap();
    assert_refused(import("3"), "bytes, and was saved with");
    fs::write(&part, text.replacen(" 2 ", " 3 ", 1)).unwrap();
    assert_refused(import("3"), "has changed since it was saved");
    fs::remove_file(&part).unwrap();
    assert_refused(import("3"), "part-000-00001 is missing");
    fs::write(&part, text).unwrap();
    import("3").unwrap();
    assert!(rows(&server).keys().eq(rows(&table).keys()));

    sandbox.run("create other t --accessor ctr --set embedx_dim=4");
    sandbox.fails("import other t 1", 2, "saved with embedx_dim = 8, and the table has 4");
}

#[test]
fn downpour_days_are_ages_or_dates_as_the_caller_says() {
    let sandbox = Sandbox::new();
    let table = sandbox.table(json!({"show_click_decay_rate": 0.5, "shard_num": 1}));
    let import = |name, format| table.import_from(Import::new(sandbox.path(name)).format(format));
    sandbox.write("dates", "1 98 0 40 8 0.5 0.25 7\n2 0 0 40 8 0.5 0.25 7\n");
    sandbox.write("ages", "3 2 0 40 8 0.5 0.25 7\n");
    assert_refused(
        import("dates", "downpour-day"),
        "line 1: the line has a day and the table has none",
    );
    table.set_day(97).unwrap();
    assert_refused(import("dates", "downpour-day"), "line 1: day 98 is after the table's day, 97");
    table.set_day(100).unwrap();
    import("dates", "downpour-day").unwrap();
    import("ages", "downpour").unwrap();
    table.set_day(101).unwrap();
    let counts = [1, 2, 3].map(|key| row(&table, key)[..5].to_vec());
    assert_eq!(
        counts,
        [[7.0, 3.0, 0.0, 5.0, 1.0], [7.0, 1.0, 0.0, 20.0, 4.0], [7.0, 3.0, 0.0, 20.0, 4.0]]
    );

    table.export_to(Export::new(sandbox.path("out")).format("downpour-day")).unwrap();
    let lines = read_parts(&sandbox.path("out/000")).into_values().map(|line| line[..4].to_vec());
    assert!(lines.eq([[98.0, 0.0, 40.0, 8.0], [100.0, 0.0, 40.0, 8.0], [98.0, 0.0, 160.0, 32.0]]));

    let elsewhere = Sandbox::new();
    let adam = elsewhere.table(json!({"embed_sgd.rule": "adam"}));
    assert_refused(
        adam.export_to(Export::new(sandbox.path("adam")).format("downpour")),
        "only for the adagrad rule",
    );
}

#[test]
fn a_checkpoint_far_larger_than_the_budget_goes_out_and_comes_back() {
    let (sandbox, elsewhere) = (Sandbox::new(), Sandbox::new());
    let options = || json!({"embedx_dim": 64, "embedx_threshold": 0});
    let (table, copy) = (sandbox.table(options()), elsewhere.table(options()));
    push(&table, 0..150_000, 1.0, 0.0);
    push(&copy, 140_000..160_000, 9.0, 0.0);
    table.export_to(Export::new(sandbox.path("out")).servers(3)).unwrap();
    assert_eq!(files_in(&sandbox.path("out/000")).len(), 1000);
    assert_eq!(copy.import_from(Import::new(sandbox.path("out"))).unwrap().rows, 160_000);
    assert_eq!(row(&copy, 149_999), row(&table, 149_999));
    copy.delete(&Vec::from_iter(150_000..160_000)).unwrap();
    assert!(rows(&copy) == rows(&table));
}
