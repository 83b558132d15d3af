//! Keyed tables: limits, expiry, disk use, damage, the command line and JSON Lines.

use std::fs;
use std::time::Duration;

use emberkv::{Ctr, Error, Export, Import, Options, Pass, Raw, Typed};
use serde_json::json;

use crate::support::*;

fn noise(len: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

fn disk_bytes(sandbox: &Sandbox) -> u64 {
    files_in(&sandbox.path("store"))
        .iter()
        .filter_map(|file| file.metadata().ok())
        .map(|file| file.len())
        .sum()
}

#[test]
fn a_refused_key_or_value_changes_nothing() {
    let sandbox = Sandbox::new();
    let store = sandbox.open(SMALL).unwrap();
    let table = store.table("t", Typed::<serde_json::Value>::default()).unwrap();
    table.put([7; 1024], &json!(1)).unwrap();
    assert_refused(table.put([7; 1025], &json!(1)), "has 1025 bytes; the limit is 1024");
    let nested = |depth| (0..depth).fold(json!(0), |inner, _| json!([inner]));
    assert_refused(
        table.put("deep", &nested(65)),
        "key \"deep\": the value is nested more than 64 deep",
    );
    assert_refused(store.table("t", Raw), "has the serde accessor, not bytes");
    assert_refused(store.row_table("t", Ctr::default()), "has the serde accessor, not ctr");
    assert_refused(
        store.table("t", Typed::<String>::default()).unwrap().get([7; 1024]),
        "is not a alloc::string::String",
    );
    sandbox
        .write("bad.jsonl", "{\"key\":\"a\",\"value\":\"1\"}\n{\"key\":\"b\",\"value\":\"12\"}\n");
    assert_refused(
        table.import_from(Import::new(sandbox.path("bad.jsonl"))),
        "bad.jsonl, line 2: key \"b\"",
    );
    assert_eq!(table.len().unwrap(), 1);
    table.put("deep", &nested(64)).unwrap();
    assert_eq!(table.get("deep").unwrap(), Some(nested(64)));
}

#[test]
fn reads_honour_a_time_to_live_and_a_shrink_enforces_it() {
    let sandbox = Sandbox::new();
    let store = sandbox.open(SMALL).unwrap();
    store.table("t", Raw::with_ttl(Duration::from_secs(3600))).unwrap().put("new", b"1").unwrap();
    let table = store.table("t", Raw).unwrap();
    table
        .import_from(Import::new(
            sandbox.write("old.jsonl", r#"{"key":"old","value":"2","written":1000}"#),
        ))
        .unwrap();
    assert_eq!((table.get("old").unwrap(), table.len().unwrap()), (None, 1));
    assert_eq!(table.compact(Pass::new()).unwrap().kept, 2);
    let report = table
        .compact(Pass::new().shrink().save(emberkv::api::Checkpoint, sandbox.path("save")))
        .unwrap();
    assert_eq!((report.kept, report.dropped, report.saved), (1, 1, 1));
    table.alter(&Options::new().with("ttl", 0)).unwrap();
    assert!(table.get("old").unwrap().is_none() && table.get("new").unwrap().is_some());
    table.alter(&Options::new().with("ttl", 1e-9)).unwrap();
    std::thread::sleep(Duration::from_millis(2));
    assert!(table.is_empty().unwrap());
}

#[test]
fn endless_overwrites_stay_bounded_and_a_pass_gives_space_back() {
    for (count, len) in [(20_000u64, 500), (40, 250_000)] {
        let sandbox = Sandbox::new();
        let store = sandbox.open(SMALL).unwrap();
        let table = store.table("t", Raw).unwrap();
        for round in 0..25 {
            (0..count)
                .for_each(|key| table.put(key.to_be_bytes(), &noise(len, key + round)).unwrap());
            store.commit().unwrap();
            assert!(
                disk_bytes(&sandbox) < 100_000_000 && store.stats().unwrap().memory_used <= SMALL
            );
        }
        (1..count).for_each(|key| table.delete(key.to_be_bytes()).unwrap());
        assert!(table.compact(Pass::new()).unwrap().bytes_after < len as u64 + 300);
        store.close().unwrap();
        assert!(disk_bytes(&sandbox) < 2_000_000, "{}", disk_bytes(&sandbox));
    }
}

#[test]
fn memory_moves_between_tables_of_both_kinds() {
    let sandbox = Sandbox::new();
    let store = sandbox.open(SMALL).unwrap();
    let (clicks, notes) =
        (store.row_table("a", Ctr::default()).unwrap(), store.table("b", Raw).unwrap());
    let hot =
        || store.stats().unwrap().tables.iter().map(|table| table.hot_bytes).collect::<Vec<_>>();
    push(&clicks, 0..300_000, 1.0, 0.0);
    (0..20_000u32).for_each(|key| notes.put(key.to_be_bytes(), &[0; 1000]).unwrap());
    (0..100_000u32)
        .for_each(|key| assert!(notes.get((key % 20_000).to_be_bytes()).unwrap().is_some()));
    assert!(hot()[1] > 3 * hot()[0], "{:?}", hot());
    (0..15).for_each(|_| push(&clicks, 0..300_000, 1.0, 0.0));
    assert!(hot()[0] > 3 * hot()[1], "{:?}", hot());
}

#[test]
fn damage_to_a_run_or_blob_is_an_error() {
    let sandbox = Sandbox::new();
    let table = sandbox.open(SMALL).unwrap().table("t", Raw).unwrap();
    (0..300u32).for_each(|key| table.put(key.to_be_bytes(), &[key as u8; 50]).unwrap());
    table.put("blob", &noise(200_000, 1)).unwrap();
    drop(table);
    let files = files_in(&sandbox.path("store/runs"));
    assert_eq!(files.len(), 2);
    for (round, file) in files.iter().cycle().take(200).enumerate() {
        let (whole, mut random) = (fs::read(file).unwrap(), fastrand::Rng::with_seed(round as u64));
        let mut damaged = whole.clone();
        damaged[random.usize(..whole.len())] ^= 1 << random.u8(..8);
        fs::write(file, &damaged[..whole.len() - usize::from(round % 5 == 0)]).unwrap();
        let read = sandbox
            .open(SMALL)
            .and_then(|store| store.table("t", Raw)?.scan()?.try_for_each(|found| found.map(drop)));
        std::assert_matches!(read, Err(Error::Corrupt { .. }), "{file:?}");
        fs::write(file, whole).unwrap();
    }
}

#[test]
fn binary_keys_and_values_larger_than_the_budget_survive_json_lines() {
    let sandbox = Sandbox::new();
    let store = sandbox.open(SMALL).unwrap();
    let [table, copy] = ["t", "copy"].map(|name| store.table(name, Raw).unwrap());
    (0..30_000)
        .for_each(|seed| table.put(noise(seed as usize % 9, seed), &noise(500, seed)).unwrap());
    table.put("text", "é\n\"\\".repeat(400_000).as_bytes()).unwrap();
    table.put([0xff, 0x1b], &noise(20 << 20, 0)).unwrap();
    for to in ["all.jsonl", "all.jsonl", "folder"] {
        table.export_to(Export::new(sandbox.path(to))).unwrap();
        copy.put("text", b"stale").unwrap();
        assert_eq!(
            copy.import_from(Import::new(sandbox.path(to))).unwrap().rows,
            table.len().unwrap()
        );
        assert!(
            copy.scan().unwrap().map(Result::unwrap).eq(table.scan().unwrap().map(Result::unwrap))
        );
    }
    assert_refused(
        copy.export_to(Export::new(sandbox.path("all.jsonl"))),
        "not an export of this table",
    );
    let cut = sandbox.write("cut.jsonl", r#"{"key":"a","value":"b","continues":true}"#);
    assert_refused(copy.import_from(Import::new(cut)), "line 1: its value continues");
}

#[test]
fn the_command_line_puts_gets_scans_and_deletes() {
    let sandbox = Sandbox::new();
    sandbox.write("text", "one\ttwo\n");
    sandbox.write("binary", b"\x1b[2J\xff");
    for arguments in ["a/1 text", "a/2 binary", "--base64 /wA= text"] {
        sandbox.run(&format!("put store t {arguments}"));
    }
    assert_eq!(sandbox.run("get store t a/1"), "one\ttwo\n");
    assert_eq!(sandbox.json("get store t a/2"), json!({"key": "a/2", "value_base64": "G1sySv8="}));
    sandbox.run("get store t a/2 --to out");
    assert_eq!(fs::read(sandbox.path("out")).unwrap(), b"\x1b[2J\xff");
    assert_eq!(
        sandbox.run("scan store t"),
        "a/1\tone\\ttwo\\n\na/2\t\\x1b[2J\\xff\n\\xff\\x00\tone\\ttwo\\n\n"
    );
    assert_eq!(sandbox.run("scan store t --prefix a/ --json").lines().count(), 2);
    sandbox.fails("export store t all.parquet", 2, "would be jsonl, not parquet");
    sandbox.run("export store t all.jsonl");
    sandbox.run("import copy t all.jsonl");
    assert_eq!(sandbox.scan("copy"), sandbox.scan("store"));
    assert_eq!(sandbox.json("delete store t a/1 a/9"), json!({"deleted": 1}));
    sandbox.fails("get store t a/1", 1, "has no key a/1");
    sandbox.fails(&format!("put store new {} text", "k".repeat(1025)), 2, "the limit is 1024");
    assert_eq!(sandbox.json("compact store")["kept"], 2);
    assert_eq!(sandbox.json("stats store")["tables"].as_array().unwrap().len(), 1);
}

#[test]
fn a_batch_many_times_the_budget_does_not_stay_in_memory() {
    let sandbox = Sandbox::new();
    let store = sandbox.open(SMALL).unwrap();
    let table = store.table("t", Raw).unwrap();
    let mut batch = table.batch().unwrap();
    (0..100_000u32).for_each(|key| _ = batch.put(key.to_be_bytes(), &[7; 1000]).unwrap());
    batch.apply().unwrap();
    let stats = store.stats().unwrap();
    assert!(stats.memory_used <= SMALL && stats.tables[0].rows == 100_000, "{stats:?}");
}

/// Reading a type's enums does not count depth, so these bytes once overflowed the stack.
#[test]
fn imports_refuse_endless_nesting_and_impossible_times() {
    #[derive(serde::Serialize, serde::Deserialize)]
    enum Chain {
        N(Box<Chain>),
    }
    let sandbox = Sandbox::new();
    let table = sandbox.open(SMALL).unwrap().table("t", Typed::<Chain>::default()).unwrap();
    let import = |line: serde_json::Value| {
        table.import_from(Import::new(sandbox.write("in.jsonl", line.to_string())))
    };
    assert_refused(
        import(json!({"key": "a", "value_base64": "gaFO".repeat(1_000_000)})),
        "nested more than 64 deep",
    );
    assert_refused(
        import(json!({"key": "a", "value": "", "written": 1u64 << 50})),
        "not milliseconds",
    );
}
