//! A process killed at any moment leaves the store at one commit.

use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::support::*;

/// Runs a command and kills it after `delay`. Returns whether it had finished by then.
pub fn kill_after(sandbox: &Sandbox, arguments: &str, delay: Duration) -> bool {
    let mut child = sandbox.command(arguments).stdout(Stdio::null()).spawn().unwrap();
    std::thread::sleep(delay);
    child.kill().unwrap();
    let status = child.wait().unwrap();
    assert!(status.code().is_none_or(|code| code == 0), "{status}");
    status.success()
}

#[test]
fn killed_training_resumes_and_ends_with_the_same_table() {
    const FIELDS: u64 = 12;
    let sandbox = Sandbox::new();
    sandbox.write("log", click_log(60_000, FIELDS as usize, 1));
    let train = |store| {
        format!("train {store} t log --memory 8MiB --commit-every 0.01 --set embedx_threshold=0")
    };
    let start = Instant::now();
    sandbox.run(&train("unbroken"));
    let (mut patience, mut marks) = (start.elapsed() / 3, Vec::new());

    sandbox.run("create store t --accessor ctr --set embedx_threshold=0");
    while !kill_after(&sandbox, &train("store"), patience.mul_f64(0.5 + fastrand::f64())) {
        // Each example shows one key in each field, so the shows say how many were committed.
        let table = sandbox.table(serde_json::json!({}));
        let mark = table.mark().unwrap_or(0);
        assert_eq!(rows(&table).values().map(|row| row[3] as u64).sum::<u64>(), mark * FIELDS);
        if marks.last().is_none_or(|&last| last == mark) {
            patience = patience.mul_f64(1.1);
        }
        marks.push(mark);
    }
    assert!(marks.is_sorted() && marks.iter().any(|mark| (1..60_000).contains(mark)), "{marks:?}");
    assert!(sandbox.scan("store") == sandbox.scan("unbroken"));
}

#[test]
fn a_store_killed_while_it_is_made_still_opens() {
    let sandbox = Sandbox::new();
    for round in 0..60 {
        let delay = Duration::from_micros(500 * round);
        let finished = kill_after(&sandbox, &format!("create {round} t --accessor ctr"), delay);
        sandbox.run(&format!("create {round} u --accessor ctr"));
        let tables = sandbox.json(&format!("stats {round}"))["tables"].as_array().unwrap().len();
        assert!(tables == 2 || tables == 1 && !finished);
    }
}

#[test]
fn a_killed_save_leaves_the_last_one_whole_and_loses_no_change() {
    let sandbox = Sandbox::new();
    let options = || serde_json::json!({"shard_num": 4, "compress_in_save": false});
    let saves = || sandbox.json("stats store")["tables"][0]["saves"].as_u64().unwrap();
    push(&sandbox.table(options()), 0..3000, 2.0, 2.0);
    let start = Instant::now();
    sandbox.run("compact store --save base --to base");
    let (usual, mut served) = (start.elapsed(), read_parts(&sandbox.path("base/000")));

    for round in 0..80 {
        let (before, delay) = (saves(), usual.mul_f64(1.5 * fastrand::f64()));
        push(&sandbox.table(options()), round * 30..round * 30 + 50, 1.0, 1.0);
        if round % 2 == 0 {
            kill_after(&sandbox, "compact store --save checkpoint --to latest", delay);
            assert!(
                !sandbox.path("latest").exists()
                    || read_parts(&sandbox.path("latest/000")).len() == 3000
            );
        } else {
            kill_after(&sandbox, "compact store --save delta --to deltas/{n}", delay);
            let delta = sandbox.path(&format!("deltas/{}", before + 1));
            assert_eq!(saves() - before, u64::from(delta.exists()));
            served.extend(
                delta.exists().then(|| read_parts(&delta.join("000"))).into_iter().flatten(),
            );
        }
    }
    sandbox.run("compact store --save delta --to deltas/last");
    served.extend(read_parts(&sandbox.path("deltas/last/000")));
    assert!(rows(&sandbox.table(options())).iter().all(|(key, row)| served[key][3..] == row[3..]));
}

#[test]
#[allow(unsafe_code)]
fn a_forked_child_is_refused_and_harms_nothing() {
    let sandbox = Sandbox::new();
    let store = sandbox.open(8 << 20).unwrap();
    let table = store.table("t", emberkv::Raw).unwrap();
    table.put(b"key", b"value").unwrap();
    let mut status = -1;
    // SAFETY: the child only makes calls that return before taking a lock, and then exits.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::_exit(i32::from(table.get(b"key").is_ok() || store.clone().close().is_ok()));
        }
        libc::waitpid(child, &mut status, 0);
    }
    assert_eq!(status, 0);
    store.close().unwrap();
}
