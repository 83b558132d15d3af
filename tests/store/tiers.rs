//! The budget holds, the hot tier keeps what is used, and merges keep the disk in bounds.

use std::time::Duration;

use emberkv::{Pass, Store, TableStats};
use serde_json::json;

use crate::support::*;

fn stats(store: &Store, table: usize) -> TableStats {
    let mut stats = store.stats().unwrap();
    assert!(stats.memory_used <= stats.memory_budget, "{} bytes are in use", stats.memory_used);
    stats.tables.remove(table)
}

#[test]
fn rows_in_use_stay_hot_while_others_stream_through() {
    let sandbox = Sandbox::new();
    let store = sandbox.open(SMALL).unwrap();
    let table = store.row_table("t", ctr(json!({}))).unwrap();
    for round in 1..=60 {
        push(&table, (0..10_000).chain(round * 20_000..(round + 1) * 20_000), 1.0, 0.0);
    }
    table.compact(Pass::new()).unwrap();
    assert_eq!(rows(&table).len(), 1_210_000);
    let before = stats(&store, 0);
    push(&table, 0..10_000, 1.0, 0.0);
    assert!(before.hot_rows < 200_000 && stats(&store, 0).misses - before.misses < 100);
}

#[test]
fn memory_moves_to_the_table_that_is_in_use() {
    let sandbox = Sandbox::new();
    let store = sandbox.open(SMALL).unwrap();
    let [first, second] = ["a", "b"].map(|name| store.row_table(name, ctr(json!({}))).unwrap());
    push(&first, 0..300_000, 1.0, 0.0);
    assert!(stats(&store, 0).hot_bytes > SMALL as u64 / 2);
    (0..8).for_each(|_| push(&second, 0..300_000, 1.0, 0.0));
    assert!(stats(&store, 1).hot_bytes > 4 * stats(&store, 0).hot_bytes);
    assert_eq!(rows(&first).len(), 300_000);
}

#[test]
fn a_table_whose_index_outgrows_the_budget_still_answers() {
    let sandbox = Sandbox::new();
    let store = sandbox.open(SMALL).unwrap();
    let table = store.row_table("t", ctr(json!({"embedx_dim": 0}))).unwrap();
    for first in (0..4_000_000).step_by(200_000) {
        push(&table, first..first + 200_000, (first / 200_000) as f32, 0.0);
        stats(&store, 0);
    }
    let keys: Vec<_> = (0..4_400_000).step_by(97).collect();
    for (key, row) in keys.iter().zip(table.get_rows(&keys).unwrap()) {
        assert_eq!(row.map(|row| row[3]), (*key < 4_000_000).then_some((key / 200_000) as f32));
    }
}

#[test]
fn the_widest_rows_work_in_the_smallest_budget() {
    let sandbox = Sandbox::new();
    let store = sandbox.open(SMALL).unwrap();
    let options = json!({"embedx_dim": 4096, "embedx_threshold": 0, "embedx_sgd.rule": "adam"});
    let table = store.row_table("t", ctr(options)).unwrap();
    (0..3).for_each(|_| push(&table, 0..600, 1.0, 0.0));
    stats(&store, 0);
    assert!(rows(&table).values().all(|row| row[3] == 3.0 && row.len() == 7 + 3 * 4096 + 2));
}

#[test]
fn endless_overwrites_and_deletes_leave_the_disk_bounded() {
    let sandbox = Sandbox::new();
    let store = sandbox.open(SMALL).unwrap();
    let table = store.row_table("t", ctr(json!({}))).unwrap();
    for _ in 0..40 {
        push(&table, 0..250_000, 0.01, 0.0);
        let now = stats(&store, 0);
        assert!(now.disk_bytes < 5 * 250_000 * 32 && now.runs <= 16 * 25, "{now:?}");
    }
    // Keys in the order of a scan all fall in a narrow range of hashes.
    let keys: Vec<_> = table.scan().unwrap().map(|row| row.unwrap().0).collect();
    assert_eq!(table.delete(&keys).unwrap(), 250_000);
    assert_eq!(table.compact(Pass::new()).unwrap().bytes_after, 0);
    store.close().unwrap();
    assert_eq!(files_in(&sandbox.path("store/runs")).len(), 0);
}

#[test]
fn threads_lose_no_push_beside_commits_and_passes() {
    let sandbox = Sandbox::new();
    let options = Store::options().memory(SMALL).commit_every(Duration::from_millis(5));
    let table =
        options.open(sandbox.path("store")).unwrap().row_table("t", ctr(json!({}))).unwrap();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..5).for_each(|_| push(&table, 0..200_000, 1.0, 0.0)));
        }
        for _ in 0..5 {
            table.compact(Pass::new()).unwrap();
            // A scan falls between batches, so every row has had the same number of them.
            let shows: Vec<_> = table.scan().unwrap().map(|row| row.unwrap().1[3]).collect();
            assert!(shows.iter().all(|&show| show == shows[0]));
        }
    });
    drop(table);
    let rows = rows(&sandbox.table(json!({})));
    assert!(rows.len() == 200_000 && rows.values().all(|row| row[3] == 20.0));
}
