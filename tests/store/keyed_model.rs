//! Threads work on keyed and row tables of one store, and each table matches a plain map.

use std::collections::BTreeMap;
use std::time::Duration;

use emberkv::{Bytes, Ctr, Pass, Raw, Store, Table};
use proptest::prelude::*;

use crate::support::*;

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

fn key(random: &mut fastrand::Rng) -> Vec<u8> {
    let long = if random.u8(..4) == 0 { vec![b'k'; 20] } else { Vec::new() };
    let len = random.usize(..5);
    long.into_iter()
        .chain(std::iter::repeat_with(|| [0, 1, 97, 98, 254, 255][random.usize(..6)]).take(len))
        .collect()
}

/// Mostly small, sometimes a blob, and now and then too large to be held in memory.
fn value(random: &mut fastrand::Rng) -> Vec<u8> {
    let longest = match random.u16(..500) {
        0 => 1 << 20,
        1..4 => 300 << 10,
        _ => 9000,
    };
    let mut value = vec![random.u8(..); random.usize(..longest)];
    let noisy = if random.bool() { value.len() } else { value.len() / 4 };
    random.fill(&mut value[..noisy]);
    value
}

#[track_caller]
fn assert_scan<'a>(
    scan: emberkv::Scan<Raw>,
    expected: impl Iterator<Item = (&'a Vec<u8>, &'a Vec<u8>)>,
    limit: usize,
) {
    let expected =
        expected.map(|(key, value)| (Bytes::from(key.clone()), Bytes::from(value.clone())));
    assert!(scan.map(Result::unwrap).take(limit).eq(expected.take(limit)));
}

fn step(store: &Store, table: &Table<Raw>, model: &mut Model, random: &mut fastrand::Rng) {
    let (one, other) = (key(random), key(random));
    match random.u16(..1000) {
        0..400 => {
            model.insert(one.clone(), value(random));
            table.put(&one, &model[&one]).unwrap();
        }
        400..480 => {
            table.delete(&one).unwrap();
            model.remove(&one);
        }
        480..540 => {
            let mut batch = table.batch().unwrap();
            for key in [one.clone(), other, one] {
                match random.bool().then(|| value(random)) {
                    Some(value) => batch.put(&key, &value).map(|_| model.insert(key, value)),
                    None => batch.delete(&key).map(|_| model.remove(&key)),
                }
                .unwrap();
            }
            batch.apply().unwrap();
        }
        540..600 => {
            table.update(&one, |old| Some([&old.unwrap_or_default()[..], b"+"].concat())).unwrap();
            model.entry(one).or_default().push(b'+');
        }
        600..630 if one <= other => {
            assert_scan(table.range::<&Vec<u8>>(&one..&other).unwrap(), model.range(one..other), 30)
        }
        630..660 => assert_scan(
            table.prefix(&one).unwrap(),
            model.iter().filter(|(key, _)| key.starts_with(&one)),
            30,
        ),
        660 => store.commit().unwrap(),
        661 if random.bool() => {
            assert_eq!(table.compact(Pass::new().shrink()).unwrap().kept as usize, model.len())
        }
        _ => assert!(table.get(&one).unwrap().as_deref() == model.get(&one).map(Vec::as_slice)),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3, max_shrink_iters: 0, ..ProptestConfig::default() })]

    #[test]
    fn both_kinds_of_table_match_their_maps(seed in any::<u64>()) {
        let (sandbox, mut models) = (Sandbox::new(), [Model::new(), Model::new()]);
        for (round, memory) in (0..).zip([SMALL, LARGE, SMALL]) {
            let options = Store::options().memory(memory).commit_every(Duration::from_millis(300));
            let store = options.open(sandbox.path("store")).unwrap();
            let clicks = store.row_table("clicks", Ctr::default()).unwrap();
            std::thread::scope(|scope| {
                for (number, model) in (0..).zip(&mut models) {
                    let (store, mut random) = (&store, fastrand::Rng::with_seed(seed ^ (2 * round + number)));
                    scope.spawn(move || {
                        let table = store.table(&number.to_string(), Raw).unwrap();
                        (0..6000).for_each(|_| step(store, &table, model, &mut random));
                        assert_scan(table.scan().unwrap(), model.iter(), usize::MAX);
                        assert_eq!(table.len().unwrap() as usize, model.len());
                    });
                }
                (0..4).for_each(|_| push(&clicks, 0..150_000, 1.0, 0.0));
            });
            prop_assert!(rows(&clicks).values().all(|row| row[3] == 4.0 * (round + 1) as f32));
            store.close().unwrap();
        }
    }
}

#[test]
fn threads_on_one_table_lose_no_update_and_see_whole_batches() {
    let sandbox = Sandbox::new();
    let table = sandbox
        .open(SMALL)
        .unwrap()
        .table("t", emberkv::Typed::<(u32, String)>::default())
        .unwrap();
    let padding = || "x".repeat(20_000);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                for n in 0..3000 {
                    table
                        .update(format!("count{}", n % 600), |old| {
                            Some((old.map_or(1, |old| old.0 + 1), padding()))
                        })
                        .unwrap();
                    let mut batch = table.batch().unwrap();
                    batch
                        .put("pair/a", &(n, String::new()))
                        .unwrap()
                        .put("pair/b", &(n, String::new()))
                        .unwrap();
                    batch.apply().unwrap();
                }
            });
        }
        for n in 0..3000 {
            let pair: Vec<_> =
                table.prefix("pair/").unwrap().map(|found| found.unwrap().1).collect();
            assert!(pair.is_empty() || pair[0] == pair[1]);
            table.get(format!("count{}", n * 7 % 600)).unwrap();
        }
    });
    assert!(table.prefix("count").unwrap().map(|found| found.unwrap().1.0).eq([15; 600]));
}

/// The process that [`a_commit_is_atomic_across_both_kinds`] kills.
fn write_until_killed(path: std::ffi::OsString) {
    let store =
        Store::options().memory(SMALL).commit_every(Duration::from_millis(1)).open(path).unwrap();
    let (clicks, notes) =
        (store.row_table("t", Ctr::default()).unwrap(), store.table("notes", Raw).unwrap());
    for step in clicks.mark().unwrap_or(0) + 1..u64::MAX {
        notes.put("step", &step.to_le_bytes().repeat(20_000)).unwrap();
        clicks.push_with_mark(&[step], &[1.0; 12], step).unwrap();
    }
}

#[test]
fn a_commit_is_atomic_across_both_kinds() {
    if let Some(path) = std::env::var_os("WRITE_UNTIL_KILLED") {
        write_until_killed(path);
    }
    let (sandbox, mut mark) = (Sandbox::new(), 0);
    for _ in 0..20 {
        let mut writer = std::process::Command::new(std::env::current_exe().unwrap());
        writer
            .arg("a_commit_is_atomic_across_both_kinds")
            .env("WRITE_UNTIL_KILLED", sandbox.path("store"));
        let mut writer = writer.stdout(std::process::Stdio::null()).spawn().unwrap();
        std::thread::sleep(Duration::from_millis(fastrand::u64(50..300)));
        writer.kill().and_then(|()| writer.wait()).unwrap();

        let store = sandbox.open(SMALL).unwrap();
        let clicks = store.row_table("t", Ctr::default()).unwrap();
        let note = store.table("notes", Raw).unwrap().get("step").unwrap();
        let step = note.map_or(0, |note| u64::from_le_bytes(note[..8].try_into().unwrap()));
        mark = clicks.mark().unwrap_or(0);
        assert!(
            clicks.len() == mark && (step == mark || step == mark + 1),
            "note {step}, mark {mark}"
        );
    }
    assert!(mark > 0);
}
