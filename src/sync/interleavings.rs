//! Threads on one store, in orders that shuttle picks. It fails on a deadlock, and prints the order.

#![cfg(feature = "ctr")]

use std::time::Duration;

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, MaxSteps, Runner};

use super::thread::spawn;
use crate::ctr::Save;
use crate::{Ctr, Error, Pass, Raw, Result, RowTable, Store};

/// `ROUNDS` and `SEED` in the environment make longer runs.
fn explore(test: fn(Store, &std::path::Path)) {
    let number = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let (rounds, seed, mut config) =
        (number("ROUNDS", 60) as usize, number("SEED", 1), Config::new());
    (config.stack_size, config.max_steps) = (8 << 20, MaxSteps::None);
    config.failure_persistence = shuttle::FailurePersistence::Print;
    let run = move || {
        let dir = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let options = Store::options().memory(8 << 20).threads(1).commit_every(Duration::MAX);
        test(options.open(dir.path().join("store")).unwrap(), dir.path());
    };
    Runner::new(RandomScheduler::new_from_seed(seed, rounds / 2), config.clone()).run(run);
    Runner::new(PctScheduler::new_from_seed(seed, 4, rounds / 2), config).run(run);
}

/// A shrink halves each show.
fn halving(store: &Store) -> Result<RowTable<Ctr>> {
    let ctr = Ctr::default().with("ageing", "eager")?.with("show_click_decay_rate", 0.5)?;
    store.row_table(
        "rows",
        ctr.with("embedx_dim", 0)?.with("delete_threshold", 0)?.with("shard_num", 1)?,
    )
}

fn push(table: &RowTable<Ctr>, shows: f32) -> Result<()> {
    table.push(&[1, 2, 3], &[0.0, shows, 0.0, 0.0].repeat(3))
}

fn shows(table: &RowTable<Ctr>) -> f32 {
    let rows = Vec::from_iter(table.scan().unwrap().map(|row| row.unwrap().1[3]));
    assert_eq!(rows, [rows[0]; 3], "a batch is only partly there");
    rows[0]
}

#[test]
fn a_push_a_pass_and_a_tag_end_as_in_some_order() {
    explore(|store, dir| {
        let (table, out) = (halving(&store).unwrap(), dir.join("out"));
        push(&table, 8.0).unwrap();
        let [pusher, passer] = [table.clone(), table.clone()];
        let tagger = store.clone();
        let threads = [
            spawn(move || push(&pusher, 2.0)),
            spawn(move || passer.compact(Pass::new().shrink().save(Save::Base, out)).map(drop)),
            spawn(move || tagger.tag("meanwhile")),
        ];
        assert!([8.0, 10.0, 4.0, 5.0, 6.0].contains(&shows(&table)));
        threads.into_iter().for_each(|thread| thread.join().unwrap().unwrap());
        let last = shows(&table);
        store.restore("meanwhile").unwrap();
        let passed = if last == 5.0 { [8.0, 10.0, 5.0] } else { [8.0, 4.0, 6.0] };
        assert!(passed.contains(&shows(&table)) && passed[2] == last);
    });
}

#[test]
fn updates_beside_a_pass_and_commits_are_all_kept() {
    explore(|store, _| {
        let table = store.table("values", Raw).unwrap();
        let count = |table: crate::Table<Raw>| {
            spawn(move || {
                table.update("n", |old| Some([old.map_or(1, |old| old[0] + 1)]))?;
                table.shared().commit()
            })
        };
        let threads = [(); 7].map(|()| count(table.clone()));
        table.compact(Pass::new().shrink()).unwrap();
        threads.into_iter().for_each(|thread| thread.join().unwrap().unwrap());
        assert_eq!(table.get("n").unwrap().unwrap()[..], [7]);
    });
}

#[test]
fn closing_dropping_and_restoring_end_every_other_call() {
    explore(|store, dir| {
        let table = halving(&store).unwrap();
        push(&table, 8.0).and_then(|()| store.tag("start")).unwrap();
        type Call = fn(&Store, &RowTable<Ctr>) -> Result<()>;
        let calls: [Call; 6] = [
            |_, table| push(table, 2.0),
            |_, table| table.set_day(3),
            |_, table| table.compact(Pass::new().shrink()).map(drop),
            |store, _| store.cancel_pass("rows").and(store.stats()).map(drop),
            |store, _| store.restore("start"),
            |store, _| store.drop_table("rows"),
        ];
        let threads = calls.map(|call| {
            let (store, table) = (store.clone(), table.clone());
            spawn(move || call(&store, &table))
        });
        store.close().unwrap();
        for outcome in threads.map(|thread| thread.join().unwrap()) {
            std::assert_matches!(
                outcome,
                Ok(()) | Err(Error::Closed(_) | Error::NotFound(_) | Error::Cancelled)
            );
        }
        assert!(Store::options().check(dir.join("store")).unwrap().damage.is_empty());
    });
}
