//! Items, their digests and their logs.

use std::time::Duration;

use emberkv::Cache;
use emberkv::lineage::{Item, Lookup};

use crate::support::*;

#[test]
fn recorded_logs_parse_and_are_written_alike() {
    for (name, height) in
        [("lineage-ridge/beta.csv.lineage", 5), ("lineage-literals/out.csv.lineage", 7)]
    {
        let item = Item::read_log(&recorded(name)).unwrap();
        assert_eq!((item.height(), &Item::parse_log(&item.to_log()).unwrap()), (height, &item));
    }
    let log = std::fs::read_to_string(recorded("lineage-literals/out.csv.lineage")).unwrap();
    assert_eq!(Item::parse_log(&log).unwrap().to_log(), log);
}

#[test]
fn every_field_counts_and_none_runs_into_the_next() {
    let [a, b] = ["a", "b"].map(|name| Item::creation(name, &[]));
    let items = [
        Item::literal(1, "INT64"),
        Item::literal(1, "FP64"),
        Item::instruction("+", [a.clone(), b.clone()]),
        Item::instruction("+", [b.clone(), a.clone()]),
        Item::creation("read", &[&"x°y"]),
        Item::creation("read", &[&"x", &"y"]),
        Item::creation("read", &[&"x\n(9) (L) y "]),
        Item::call("f1", "", 1, &[]),
        Item::call("f", "", 11, &[]),
        Item::call("f", "2", 11, &[]),
        Item::dedup(&Item::instruction("+", [0, 1].map(Item::loop_input)), [a.clone(), b.clone()]),
        Item::dedup(&Item::instruction("+", [1, 0].map(Item::loop_input)), [a, b]),
    ];
    for (at, item) in items.iter().enumerate() {
        assert!(!items[..at].contains(item), "{item:?}");
        assert_eq!(&Item::parse_log(&item.to_log()).unwrap(), item);
    }
}

#[test]
fn a_digest_never_changes() {
    let item = Item::instruction("+", [Item::literal(1, "INT64")]);
    let literal = "1·SCALAR·INT64·true".as_bytes();
    let hash = |fields: &[&[u8]]| xxhash_rust::xxh3::xxh3_128(&fields.concat()).to_be_bytes();
    let input = hash(&[b"L", &(literal.len() as u64).to_le_bytes(), literal]);
    assert_eq!(item.digest().0, hash(&[b"I", &1u64.to_le_bytes(), b"+", &input]));
}

#[test]
fn a_bad_log_names_the_line() {
    assert_eq!(Item::parse_log("(7) (L) x\r\n\n(3) (D) f (7) [12]").unwrap().inputs().len(), 1);
    assert_refused(Item::parse_log("(0) (L) x\n(1) (I) + (0) (2)"), "line 2: the input \"(2)\"");
    assert_refused(Item::parse_log("(0) (L) x\n(0) (L) y"), "line 2: the id 0 is used twice");
    assert_refused(Item::parse_log("(0) (X) x"), "line 1: expected");
}

#[test]
fn a_stored_log_is_short_and_still_equal() {
    let sandbox = Sandbox::new();
    let cache = Cache::shared(sandbox.path("cache")).unwrap();
    let item = (0..5000)
        .fold(Item::literal(0, "INT64"), |item, _| Item::instruction("+", [item.clone(), item]));
    let Ok(Lookup::<f64>::Miss(claim)) = cache.claim((&item).into(), &|| Ok(())) else { panic!() };
    claim.fill(&1.0, &item, Duration::from_secs(1)).unwrap();
    let stored = cache.lineage(item.digest()).unwrap().unwrap();
    assert_eq!((&stored, stored.height(), stored.to_log().lines().count()), (&item, 5001, 1001));
}

#[test]
fn the_command_prints_and_draws_a_log() {
    let sandbox = Sandbox::new();
    sandbox.write("log", "(4) (L) say \"hi\"\u{1b}·SCALAR·STRING·true\n(9) (I) print (4)\n");
    assert_eq!(
        sandbox.run("lineage log"),
        "(0) (L) say \"hi\"\u{fffd}·SCALAR·STRING·true\n(1) (I) print (0)\n"
    );
    let dot = sandbox.run("lineage log --dot");
    assert!(dot.contains(r#"label="say \"hi\""#) && dot.contains("n0 -> n1;"), "{dot}");
}
