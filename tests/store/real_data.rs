//! Real click logs, which cannot be published. To run these, put `criteo-10k.tsv.gz` and
//! `avazu-15k.tsv.gz` in the directory `$EMBERKV_DATA` and pass `--include-ignored`.

use std::path::Path;

use crate::support::*;

fn with_log(name: &str) -> Sandbox {
    let (sandbox, data) = (Sandbox::new(), std::env::var_os("EMBERKV_DATA").expect("EMBERKV_DATA"));
    std::fs::copy(Path::new(&data).join(name), sandbox.path("log")).unwrap();
    sandbox
}

#[test]
#[ignore = "needs EMBERKV_DATA"]
fn criteo_trains_and_saves() {
    let sandbox = with_log("criteo-10k.tsv.gz");
    let report = sandbox.json("train store t log --holdout 0.2");
    assert!(report["auc"].as_f64().unwrap() >= 0.73, "{report}");
    let report = sandbox.json("compact store --shrink --save base --to base");
    assert!(report["dropped"] != 0 && report["saved"] != 0);
    assert_eq!(report["saved"], read_parts(&sandbox.path("base/000")).len());
    assert_eq!(sandbox.json("train whole t log")["rows"], 44_300);
}

#[test]
#[ignore = "needs EMBERKV_DATA"]
fn avazu_trains() {
    let sandbox = with_log("avazu-15k.tsv.gz");
    let report = sandbox.json("train store t log --holdout 0.2");
    assert!(report["auc"].as_f64().unwrap() >= 0.675, "{report}");
    assert_eq!(sandbox.json("train whole t log")["rows"], 7917);
}
