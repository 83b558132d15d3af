//! Input past each stated limit is refused, in far less memory and time than it would take to hold.

use std::fs::File;
use std::process::Command;

use crate::support::*;

/// Runs `emberkv` with 256 MiB of memory and 20 seconds of a processor.
#[track_caller]
fn assert_refuses(sandbox: &Sandbox, arguments: &str, message: &str) {
    let script = format!("ulimit -d 262144; ulimit -t 20; exec \"$0\" {arguments} --threads 2");
    let mut command = Command::new("sh");
    let output = command
        .args(["-c", &script, env!("CARGO_BIN_EXE_emberkv")])
        .current_dir(sandbox.path(""))
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(2) && said.contains(message) && said.len() < 1000,
        "{arguments}: {}: {said:.1000}",
        output.status
    );
}

/// A file that starts with `start` and takes no room for the rest.
fn hollow(sandbox: &Sandbox, name: &str, start: &str, len: u64) {
    File::options().write(true).open(sandbox.write(name, start)).unwrap().set_len(len).unwrap();
}

#[test]
fn keys_values_widths_nesting_and_budgets() {
    let sandbox = Sandbox::new();
    sandbox.run("create store t --accessor bytes");
    sandbox.run("create store typed --accessor serde");
    hollow(&sandbox, "large", "", (16 << 30) + 1);
    sandbox.write("nested", [vec![0x91; 1 << 20], vec![0]].concat());
    sandbox.write("small", "1");
    assert_refuses(
        &sandbox,
        &format!("put store t {} small", "k".repeat(1025)),
        "the limit is 1024",
    );
    assert_refuses(&sandbox, "put store t key large", "16 GiB");
    assert_refuses(&sandbox, "put store typed key nested", "64");
    assert_refuses(&sandbox, "create store c --accessor ctr --set embedx_dim=4097", "4096");
    assert_refuses(&sandbox, "create store e --accessor embedding --set dim=4000000000", "4096");
    assert_refuses(&sandbox, "stats store --memory 8388607", "at least 8 MiB");
    assert!(sandbox.run("scan store t").is_empty());
}

#[test]
fn a_line_of_text_in_every_reader() {
    let (sandbox, digits) = (Sandbox::new(), "1".repeat(1 << 20));
    sandbox.run("create store keyed --accessor bytes");
    sandbox.run("create store rows --accessor ctr");
    sandbox.write("spec.json", r#"{"ids": true, "recode": [1]}"#);
    for name in ["part-0", "a.jsonl", "a.csv", "a.tsv", "a.ijv", "a.mtx", "log"] {
        hollow(&sandbox, name, &digits, 8 << 30);
    }
    for command in [
        "import store rows part-0 --format paddle",
        "import store keyed a.jsonl",
        "train store rows a.tsv",
        "convert a.csv out.npy",
        "convert a.ijv out.npy",
        "convert a.mtx out.npy",
        "frame encode a.csv --spec spec.json --meta meta.csv --to out.npy",
        "lineage log",
    ] {
        assert_refuses(&sandbox, command, "16 MiB");
    }
}

#[test]
fn a_million_columns() {
    let sandbox = Sandbox::new();
    sandbox.write("wide.csv", format!("{}1\n", "1,".repeat(1_000_000)));
    sandbox.write("wide.ijv", "1 1000001 1\n");
    for command in [
        "convert wide.csv out.npy",
        "frame detect-schema wide.csv --to out.csv",
        "frame detect-schema wide.ijv --to out.csv",
    ] {
        assert_refuses(&sandbox, command, "1000000 columns");
    }
}
