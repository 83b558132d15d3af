//! Output recorded from PaddlePaddle is matched.

use std::path::{Path, PathBuf};

use emberkv::ctr::Save;
use emberkv::{Ctr, Export, Import, Pass, RowAccessor, RowTable};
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

/// In a `whole` save Paddle drops the embedding of a row that has decayed, and we keep it.
#[track_caller]
fn assert_same_save(ours: &Path, paddle: &Path, whole: bool) {
    let [ours, paddle] = [ours, paddle].map(|save| {
        let mut files = files_in(save);
        files.retain(|file| file.parent() != Some(save));
        files
    });
    let name = |part: &PathBuf| part.iter().rev().take(2).collect::<PathBuf>();
    assert!(ours.iter().map(name).eq(paddle.iter().map(name)));
    for (ours, paddle) in
        ours.iter().zip(&paddle).map(|(ours, paddle)| (read_parts(ours), read_parts(paddle)))
    {
        assert!(ours.keys().eq(paddle.keys()));
        for (ours, paddle) in ours.values().zip(paddle.values()) {
            let has_decayed =
                whole && paddle.len() == 7 && (ours[3] - ours[4]) * 0.1 + ours[4] < 10.0;
            assert_close(if has_decayed { &ours[..7] } else { ours }, paddle);
        }
    }
}

/// Runs a file of steps, the first of which holds the options.
fn replay(path: &Path, memory: usize) {
    let (sandbox, steps) = (Sandbox::new(), steps(path));
    let table = open(&sandbox, memory, &steps[0]);
    let beside = |step: &Value| path.with_file_name(step["dir"].as_str().unwrap());
    for step in &steps[1..] {
        match step["op"].as_str().unwrap() {
            "push" => table.push(&keys(&step["keys"]), &floats(&step["values"])).unwrap(),
            "pull" => {
                let mut values = vec![9.0; floats(&step["values"]).len()];
                table.pull(&keys(&step["keys"]), &mut values).unwrap();
                assert_close(&values, &floats(&step["values"]));
            }
            "load" => drop(table.import_from(Import::new(beside(step))).unwrap()),
            "shrink" => {
                assert_eq!(step["rows_left"], table.compact(Pass::new().shrink()).unwrap().kept)
            }
            "save" => {
                let kind = [Save::Checkpoint, Save::Delta, Save::Base, Save::DayEnd]
                    [step["mode"].as_u64().unwrap() as usize];
                let report = table.compact(Pass::new().save(kind, sandbox.path("{n}"))).unwrap();
                assert_same_save(
                    &report.saved_to.unwrap(),
                    &beside(step),
                    kind == Save::Checkpoint || kind == Save::DayEnd,
                );
            }
            "flags" => {
                let hot = Save::HotAbove(floats(&step["show_threshold"])[0]);
                table.compact(Pass::new().save(hot, sandbox.path("hot"))).unwrap();
                assert!(
                    read_parts(&sandbox.path("hot/000_cache")).into_keys().eq(keys(&step["hot"]))
                );
                let limit = floats(&steps[0]["ssd_unseenday_threshold"])[0];
                let cold = rows(&table).into_iter().filter(|(_, row)| row[1] > limit);
                assert!(cold.map(|(key, _)| key).eq(keys(&step["cold"])));
            }
            "rows" => assert_eq!(table.len() as usize, step["rows"].as_object().unwrap().len()),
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
fn a_table_lives_through_saves_and_shrinks_as_in_paddle() {
    for case in ["defaults", "edges"] {
        replay(&fixture(&format!("lifecycle/{case}/steps.jsonl")), SMALL);
        replay(&fixture(&format!("lifecycle/{case}/steps.jsonl")), LARGE);
    }
}

#[test]
fn checkpoints_load_and_save_as_in_paddle() {
    let cases: Vec<_> =
        fixture("checkpoints").read_dir().unwrap().map(|case| case.unwrap().path()).collect();
    assert_eq!(cases.len(), 5);
    for (case, memory) in cases.iter().flat_map(|case| [(case, SMALL), (case, LARGE)]) {
        let (sandbox, config) = (Sandbox::new(), &steps(&case.join("config.json"))[0]);
        let table = open(&sandbox, memory, config);
        let format = if config["layout"] == "common" { "paddle" } else { "downpour" };
        table.import_from(Import::new(case.join("model")).format(format)).unwrap();
        for pull in steps(&case.join("pull.jsonl")) {
            let mut values = vec![9.0; floats(&pull["value"]).len()];
            table.pull(&keys(&json!([pull["key"]])), &mut values).unwrap();
            assert_eq!(values, floats(&pull["value"]));
        }
        let export =
            Export::new(sandbox.path("out")).servers(config["servers"].as_u64().unwrap() as u32);
        table.export_to(export.format(format)).unwrap();
        assert_same_save(&sandbox.path("out"), &case.join("model"), false);
    }
}

#[test]
fn old_downpour_lines_get_a_slot() {
    for memory in [SMALL, LARGE] {
        let sandbox = Sandbox::new();
        let table = open(
            &sandbox,
            memory,
            &json!({"embedx_dim": 2, "shard_num": 1, "compress_in_save": false}),
        );
        table.import_from(Import::new(fixture("downpour-old/input")).format("downpour")).unwrap();
        table.export_to(Export::new(sandbox.path("out")).format("downpour")).unwrap();
        assert_same_save(&sandbox.path("out"), &fixture("downpour-old/resaved"), false);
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
