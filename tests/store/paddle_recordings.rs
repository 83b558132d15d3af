//! Output recorded from PaddlePaddle is matched.

use std::path::{Path, PathBuf};

use emberkv::{Ctr, RowAccessor, RowTable};
use serde_json::{Value, json};

use crate::support::*;

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/paddle").join(name)
}

fn steps(path: &Path) -> Vec<Value> {
    let text = std::fs::read_to_string(path).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn floats(list: &Value) -> Vec<f32> {
    match list {
        Value::Array(items) => items.iter().flat_map(floats).collect(),
        number => vec![number.as_f64().unwrap() as f32],
    }
}

fn keys(list: &Value) -> Vec<u64> {
    list.as_array().unwrap().iter().map(|key| key.as_str().unwrap().parse().unwrap()).collect()
}

#[track_caller]
fn assert_close(ours: &[f32], paddle: &[f32]) {
    let close = |(ours, paddle): (&f32, &f32)| (ours - paddle).abs() <= 1e-5 * paddle.abs() + 1e-7;
    assert!(
        ours.len() == paddle.len() && ours.iter().zip(paddle).all(close),
        "{ours:?}\n{paddle:?}"
    );
}

fn open(sandbox: &Sandbox, memory: usize, config: &Value) -> RowTable<Ctr> {
    let mut options = config.as_object().unwrap().clone();
    options.retain(|name, _| !["op", "layout", "servers"].contains(&&**name));
    options.insert("ageing".into(), "eager".into());
    sandbox.open(memory).unwrap().row_table("t", ctr(options.into())).unwrap()
}

/// Runs a file of steps, the first of which holds the options.
fn replay(path: &Path, memory: usize) {
    let (sandbox, steps) = (Sandbox::new(), steps(path));
    let table = open(&sandbox, memory, &steps[0]);
    for step in &steps[1..] {
        match step["op"].as_str().unwrap() {
            "push" => table.push(&keys(&step["keys"]), &floats(&step["values"])).unwrap(),
            "pull" => {
                let mut values = vec![9.0; floats(&step["values"]).len()];
                table.pull(&keys(&step["keys"]), &mut values).unwrap();
                assert_close(&values, &floats(&step["values"]));
            }
            other => panic!("unknown step {other}"),
        }
        for (key, expected) in step["rows"].as_object().into_iter().flatten() {
            let (ours, paddle) = (row(&table, key.parse().unwrap()), floats(expected));
            assert_close(&ours, &paddle);
            assert_eq!(ours[..5], paddle[..5], "the counters of key {key}");
        }
    }
}

#[test]
fn every_update_rule_matches() {
    let files = files_in(&fixture("sgd"));
    assert_eq!(files.len(), 8);
    for file in files {
        replay(&file, SMALL);
        replay(&file, LARGE);
    }
}

#[test]
fn merged_pushes_match() {
    let cases = steps(&fixture("merge.jsonl"));
    assert!(!cases.is_empty());
    for case in cases {
        let mut merged = floats(&case["a"]);
        ctr(json!({"embedx_dim": 4})).merge(&mut merged, &floats(&case["b"]));
        assert_eq!(merged, floats(&case["merged"]));
    }
}
