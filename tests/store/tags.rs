//! A tag keeps a commit, for going back to it or reading it from another process.

use std::os::unix::fs::MetadataExt;

use emberkv::ctr::Save;
use emberkv::{Ctr, Pass, Store};
use serde_json::json;

use crate::support::*;

#[test]
fn a_restore_brings_back_rows_day_mark_and_tables() {
    let sandbox = Sandbox::new();
    let store = sandbox.open(SMALL).unwrap();
    let [table, doomed] =
        ["t", "doomed"].map(|name| store.row_table(name, Ctr::default()).unwrap());
    push(&doomed, 0..5, 1.0, 0.0);
    push(&table, 0..5000, 1.0, 0.0);
    table.set_day(10).unwrap();
    table.push_with_mark(&[], &[], 7).unwrap();
    store.tag("early").unwrap();
    assert_refused(store.tag("early"), "exists already");
    let runs = files_in(&sandbox.path("store/runs"));
    assert!(runs.iter().all(|run| run.metadata().unwrap().nlink() == 2));
    let early = rows(&table);

    push(&table, 4000..9000, 5.0, 5.0);
    table.push_with_mark(&[], &[], 9).unwrap();
    table.compact(Pass::new().day(12).shrink()).unwrap();
    store.drop_table("doomed").unwrap();
    let newcomer = store.row_table("newcomer", Ctr::default()).unwrap();
    store.tag("late").unwrap();
    let late = rows(&table);

    push(&table, 0..10, 1.0, 0.0);
    store.restore("early").unwrap();
    assert!(rows(&table) == early && row(&table, 1) == early[&1]);
    assert_eq!((table.day(), table.mark()), (Some(10), Some(7)));
    assert_eq!(store.row_table("doomed", Ctr::default()).unwrap().len(), 5);
    assert_refused(newcomer.delete(&[1]), "has been dropped");
    store.delete_tag("early").unwrap();
    assert_refused(store.restore("early"), "unknown tag `early`");
    store.close().unwrap();

    assert!(rows(&sandbox.table(json!({}))) == early);
    sandbox.run("restore store late");
    assert!(rows(&sandbox.table(json!({}))) == late);
    assert_eq!(sandbox.json("tag store"), json!({"tags": ["late"]}));
}

#[test]
fn other_processes_read_a_tag_while_the_owner_goes_on() {
    let sandbox = Sandbox::new();
    let store = sandbox.open(SMALL).unwrap();
    let table = store.row_table("t", ctr(json!({"create_on_pull": true}))).unwrap();
    push(&table, 0..100, 1.0, 0.0);
    store.tag("v1").unwrap();
    let tagged = rows(&table);
    push(&table, 50..200, 9.0, 9.0);
    table.compact(Pass::new().shrink()).unwrap();

    assert_eq!(sandbox.json("get store t 60 --tag v1")["show"], 1.0);
    assert_eq!(sandbox.json("export store t rows.parquet --tag v1")["exported"], 100);
    sandbox.fails("delete store t 60 --tag v1", 2, "read-only");
    sandbox.fails("compact store --shrink --tag v1", 2, "read-only");
    sandbox.fails("stats store --tag v2", 1, "did you mean `v1`?");

    let reader = Store::options().tag("v1").open(sandbox.path("store")).unwrap();
    let frozen = reader.row_table("t", Ctr::default()).unwrap();
    store.delete_tag("v1").unwrap();
    frozen.pull(&[500], &mut [0.0; 11]).unwrap();
    assert_refused(frozen.push(&[], &[]), "read-only");
    assert_refused(reader.row_table("u", Ctr::default()), "unknown table `u`");
    assert_eq!(rows(&frozen), tagged);
}

/// A server that had followed deltas kept the rows that a restore took away.
#[test]
fn after_a_restore_a_server_gets_a_base_that_lists_what_is_gone() {
    let (sandbox, elsewhere) = (Sandbox::new(), Sandbox::new());
    let (store, server) = (sandbox.open(SMALL).unwrap(), elsewhere.table(json!({})));
    let table = store.row_table("t", ctr(json!({"shard_num": 1}))).unwrap();
    let serve = |kind| {
        let report = table.compact(Pass::new().save(kind, sandbox.path("{n}")))?;
        server.import_from(emberkv::Import::new(report.saved_to.unwrap()))
    };
    push(&table, [1], 2.0, 2.0);
    serve(Save::Base).unwrap();
    store.tag("early").unwrap();
    push(&table, [1, 2], 2.0, 2.0);
    serve(Save::Delta).unwrap();
    store.restore("early").unwrap();
    assert_refused(serve(Save::Delta), "save a base first");
    serve(Save::Base).and_then(|_| serve(Save::Delta)).unwrap();
    assert_eq!(rows(&server), rows(&table));
}
