//! Passes beside writers. The `operations` target of the reliability tests has a model of every order.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, Once};
use std::time::Instant;

use emberkv::ctr::Save;
use emberkv::{Ctr, Error, Pass, Raw, RowTable};
use serde_json::json;

use crate::support::*;

const KEYS: u64 = 90_000;

/// Each writer has keys of its own, and the first is in each of its batches.
fn batch(table: &RowTable<Ctr>, writer: u64, number: u64) {
    let mut random = fastrand::Rng::with_seed(2 * number + writer);
    let keys = Vec::from_iter(
        (0..4000).map(|at| 2 * if at == 0 { 0 } else { random.u64(1..KEYS / 2) } + writer),
    );
    let values =
        keys.iter().flat_map(|_| [1.0, 1.0, 1.0].into_iter().chain([random.f32() - 0.5; 9]));
    let values = Vec::from_iter(values);
    table.push(&keys, &values).unwrap();
}

#[test]
fn passes_at_random_moments_leave_what_some_order_would() {
    // The slots are 1, and a shrink halves the counts and drops the rows that were pushed once.
    let options = json!({
        "ageing": "eager", "show_click_decay_rate": 0.5, "delete_threshold": 0.6, "embedx_threshold": 0,
        "embed_sgd.rule": "adam", "embedx_sgd.rule": "adam", "shard_num": 2, "compress_in_save": false,
    });
    let (live, serial, stop) = (Sandbox::new(), Sandbox::new(), AtomicBool::new(false));
    let table = live.open(8 << 20).unwrap().row_table("t", ctr(options.clone())).unwrap();
    let (counts, twin) = ([0, 0].map(AtomicU64::new), serial.table(options));
    let pass = |table: &RowTable<Ctr>, sandbox: &Sandbox| {
        let report =
            table.compact(Pass::new().shrink().save(Save::Checkpoint, sandbox.path("{n}")));
        read_parts(&report.unwrap().saved_to.unwrap().join("000"))
    };
    let saves: Vec<_> = std::thread::scope(|scope| {
        for (writer, count) in (0..).zip(&counts) {
            let (table, stop) = (&table, &stop);
            scope.spawn(move || {
                while !stop.load(Relaxed) && count.load(Relaxed) < 9000 {
                    batch(table, writer, count.fetch_add(1, Relaxed));
                }
            });
        }
        let saves = (0..4).map(|_| {
            let enough = counts.each_ref().map(|count| count.load(Relaxed) + fastrand::u64(6..20));
            wait_until(|| {
                counts.iter().zip(enough).all(|(count, enough)| count.load(Relaxed) > enough)
            });
            pass(&table, &live)
        });
        (saves.collect(), stop.store(true, Relaxed)).0
    });

    // A writer's first row counts its batches, which tells where each pass came.
    let mut done = [0, 0];
    let mut next = |writer: usize| {
        batch(&twin, writer as u64, done[writer]);
        done[writer] += 1;
        done[writer]
    };
    let show = |key| twin.get_rows(&[key]).unwrap()[0].as_ref().map_or(0.0, |row| row[3]);
    for saved in saves {
        for writer in 0..2 {
            while show(writer) / 2.0 < saved[&writer][3] {
                next(writer as usize);
            }
        }
        assert!(pass(&twin, &serial) == saved);
    }
    for (writer, count) in counts.iter().enumerate() {
        (done[writer]..count.load(Relaxed)).for_each(|number| batch(&twin, writer as u64, number));
    }
    assert!(rows(&table) == rows(&twin) && table.len() == twin.len());
}

#[test]
fn a_change_during_a_delta_is_in_the_next_and_a_failed_delta_loses_none() {
    let sandbox = Sandbox::new();
    let table = sandbox.table(json!({"shard_num": 1}));
    let delta = |meanwhile: u64, fails: bool| {
        let (once, cancel) = (Once::new(), AtomicBool::new(false));
        let write = |_, _| {
            once.call_once(|| (push(&table, [meanwhile], 9.0, 9.0), cancel.store(fails, Relaxed)).0)
        };
        let pass =
            Pass::new().save(Save::Delta, sandbox.path("{n}")).progress(&write).cancel_on(&cancel);
        table.compact(pass).map(|report| {
            Vec::from_iter(read_parts(&report.saved_to.unwrap().join("000")).into_keys())
        })
    };
    push(&table, 1..4, 9.0, 9.0);
    assert_eq!(delta(2, false).unwrap(), [1, 2, 3]);
    std::assert_matches!(delta(5, true), Err(Error::Cancelled));
    assert_eq!(delta(6, false).unwrap(), [2, 5]);
    assert_eq!(delta(7, false).unwrap(), [6]);
}

#[test]
fn puts_go_on_during_a_shrink_and_outlive_it() {
    let sandbox = Sandbox::new();
    let store = sandbox.open(8 << 20).unwrap();
    let table = store.table("t", Raw).unwrap();
    (0..2000u32).for_each(|key| table.put(key.to_be_bytes(), b"old").unwrap());
    let next = Mutex::new(0..40u32);
    let write = |_, _| {
        if let Some(key) = next.lock().unwrap().next() {
            table
                .put(key.to_be_bytes(), b"new")
                .and_then(|()| table.delete((key + 40).to_be_bytes()))
                .unwrap();
            store.commit().unwrap();
        }
    };
    let report = table
        .compact(
            Pass::new()
                .shrink()
                .save(emberkv::api::Checkpoint, sandbox.path("out"))
                .progress(&write),
        )
        .unwrap();
    assert!(
        report.saved == 2000
            && !std::fs::read_to_string(sandbox.path("out/values.jsonl")).unwrap().contains("new")
    );
    let new = table.scan().unwrap().filter(|item| item.as_ref().unwrap().1 == b"new"[..]).count();
    assert_eq!((new, table.len().unwrap()), (40, 1960));
}

#[test]
fn a_pass_keeps_to_its_rate_and_another_thread_can_cancel_it() {
    let sandbox = Sandbox::new();
    let store = sandbox.open(8 << 20).unwrap();
    let table = store.row_table("t", Ctr::default()).unwrap();
    push(&table, 0..5000, 1.0, 1.0);
    let (bytes, start) = (table.compact(Pass::new()).unwrap().bytes_after, Instant::now());
    table.compact(Pass::new().rate(5 * bytes)).unwrap();
    assert!(start.elapsed().as_millis() >= 190 && !store.cancel_pass("t").unwrap());
    std::thread::scope(|scope| {
        let slow = scope.spawn(|| table.compact(Pass::new().rate(1)));
        wait_until(|| store.cancel_pass("t").is_ok() && slow.is_finished());
        std::assert_matches!(slow.join().unwrap(), Err(Error::Cancelled));
    });
    assert_refused(table.compact(Pass::new().rate(0)), "rate must be above 0");
}

#[test]
fn writers_that_outrun_merging_leave_no_pile_of_runs() {
    let sandbox = Sandbox::new();
    let store = sandbox.open(8 << 20).unwrap();
    let table = store.row_table("t", ctr(json!({"embedx_dim": 0}))).unwrap();
    std::thread::scope(|scope| {
        for writer in 0..4 {
            let (store, table) = (&store, &table);
            scope.spawn(move || {
                for start in (0..60).map(|batch| (4 * batch + writer) * 20_000) {
                    push(table, start..start + 20_000, 1.0, 0.0);
                    assert!(store.stats().unwrap().tables[0].runs < 16 * 48);
                }
            });
        }
    });
    assert_eq!(table.len(), 4_800_000);
}

/// Rows that a shrink dropped and a push made anew were once subtracted twice.
#[test]
fn a_repair_counts_the_rows_of_a_shrink_that_was_cut_short() {
    let (sandbox, once, cancel) = (Sandbox::new(), Once::new(), AtomicBool::new(false));
    let table = sandbox.table(json!({}));
    push(&table, 0..1000, 1.0, 0.0);
    let write = |_, _| {
        once.call_once(|| (push(&table, 500..1000, 1.0, 0.0), cancel.store(true, Relaxed)).0)
    };
    assert!(table.compact(Pass::new().shrink().progress(&write).cancel_on(&cancel)).is_err());
    drop(table);
    std::fs::remove_file(files_in(&sandbox.path("store/runs")).pop().unwrap()).unwrap();
    let options = emberkv::Store::options();
    options.repair(sandbox.path("store"), sandbox.path("new")).unwrap();
    let repaired =
        rows(&options.open(sandbox.path("new")).unwrap().row_table("t", Ctr::default()).unwrap());
    assert!((400..500).contains(&repaired.len()) && repaired.keys().all(|&key| key >= 500));
}
