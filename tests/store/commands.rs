//! The commands, their output and their exit status.

use serde_json::json;

use crate::support::*;

#[test]
fn a_table_is_created_altered_read_and_dropped() {
    let sandbox = Sandbox::new();
    sandbox.write("ctr.toml", "embedx_dim = 2\n[embed_sgd]\nrule = 'naive'\n");
    sandbox.run("create store t --accessor ctr --config ctr.toml --set embedx_sgd.initial_range=0");
    sandbox.fails("create store t --accessor ctr", 2, "exists already");
    assert_eq!(
        sandbox.json("alter store t --set embed_sgd.learning_rate=.5")["options"]["embedx_dim"],
        2
    );
    sandbox.fails("alter store t --set embedx_dim=3", 2, "cannot change to 3");
    push(&sandbox.table(json!({})), [u64::MAX], 10.0, 10.0);
    push(&sandbox.table(json!({})), [25, 31], 1.0, 0.0);

    let expected = json!({
        "key": "18446744073709551615", "slot": 1.0, "unseen_days": 0.0, "delta_score": 10.0, "show": 10.0,
        "click": 10.0, "embed_w": -0.25, "embedx_w": [0.0, 0.0], "embedx_state": [0.0],
    });
    assert_eq!(sandbox.json("get store t -1"), expected);
    let line = "25 slot=1.0 unseen_days=0.0 delta_score=0.1 show=1.0 click=0.0 embed_w=-0.25\n";
    assert_eq!(sandbox.run("scan store t --prefix 2"), line);
    assert_eq!(sandbox.run("scan store t --limit 2 --json").lines().count(), 2);
    assert_eq!(sandbox.json("delete store t 25 26"), json!({"deleted": 1}));
    sandbox.fails("get store t 31 25", 1, "table `t` has no key 25");
    sandbox.fails("get store t x", 2, "not a 64-bit integer");
    assert_eq!(sandbox.run("drop store t"), "Dropped `t` and its 2 rows.\n");
    sandbox.fails("scan store t", 1, "unknown table `t`");
}

#[test]
fn a_refused_command_makes_no_store() {
    let sandbox = Sandbox::new();
    sandbox.fails("create store t --accessor crt", 2, "did you mean `ctr`?");
    sandbox.fails(
        "create store t --accessor ctr --set embed_dim=3",
        2,
        "did you mean `embedx_dim`?",
    );
    sandbox.fails("create store a/b --accessor ctr", 2, "cannot name a table");
    sandbox.fails("create store t --accessor ctr --memory 1MiB", 2, "at least 8 MiB");
    sandbox.fails("train store t absent.tsv", 1, "absent.tsv");
    sandbox.fails("train store t absent.tsv --holdout 1", 2, "holdout must be");
    sandbox.fails("compact store --shrnk", 2, "--shrink");
    sandbox.fails("stats store", 1, "there is no store at store");
    assert!(!sandbox.path("store").exists());
}

#[test]
fn compact_covers_every_table_and_saves_each_to_its_own_folder() {
    let sandbox = Sandbox::new();
    let store = sandbox.open(SMALL).unwrap();
    for name in ["a", "b"] {
        let table = store.row_table(name, ctr(json!({"shard_num": 2}))).unwrap();
        push(&table, 0..10, 1.0, 0.0);
        push(&table, 0..3, 2.0, 2.0);
    }
    store.close().unwrap();
    let report = sandbox.json("compact store --day 2027-01-04 --shrink --save base --to out");
    assert_eq!(json!([report["kept"], report["dropped"], report["saved"]]), json!([6, 14, 6]));
    assert_eq!(read_parts(&sandbox.path("out/b/000")).len(), 3);
    assert_eq!(sandbox.json("stats store")["tables"][1]["day"], 20_822);
    assert_eq!(sandbox.run("compact store a --quiet"), "");
    sandbox.fails("compact store --format parquet", 2, "need a --save");
    sandbox.run("create store notes --accessor bytes");
    sandbox.fails("compact store --save base --to mixed", 2, "table `notes`: unknown save `base`");
    assert!(!sandbox.path("mixed").exists());
    sandbox.fails("compact store a --save bass --to out", 2, "did you mean `base`?");
}

#[test]
fn stats_count_rows_by_kind_score_and_age() {
    let sandbox = Sandbox::new();
    let table = sandbox.table(json!({}));
    table.set_day(1).unwrap();
    push(&table, 0..2, 20.0, 20.0);
    table.set_day(20).unwrap();
    push(&table, 10..15, 1.0, 0.0);
    push(&table, 20..23, 1.0, 1.0);
    drop(table);
    let stats = &sandbox.json("stats store")["tables"][0];
    assert_eq!(json!([stats["short"], stats["extended"], stats["would_drop"]]), json!([8, 2, 5]));
    let filled = |name: &str| {
        let bins =
            stats["histograms"][name].as_array().unwrap().iter().filter(|bin| bin["rows"] != 0);
        bins.map(|bin| json!([bin["from"], bin["rows"]])).collect::<serde_json::Value>()
    };
    assert_eq!(filled("score"), json!([[0.0, 5], [1.0, 3], [10.0, 2]]));
    assert_eq!(filled("unseen_days"), json!([[0.0, 8], [17.0, 2]]));
    assert!(sandbox.run("stats store").contains("would drop"));
}

#[test]
fn the_demo_learns_and_outgrows_its_memory() {
    let sandbox = Sandbox::new();
    let summary = sandbox.json("demo kept");
    let last = &summary["days"][3];
    assert!(last["train"]["auc"].as_f64().unwrap() > 0.68 && last["compact"]["dropped"] != 0);
    assert!(
        last["compact"]["bytes_after"].as_u64().unwrap() > 10 * summary["memory"].as_u64().unwrap()
    );
    assert_eq!(summary["rows"], last["compact"]["kept"]);
    sandbox.fails("demo kept", 2, "is in use");
}

#[test]
fn each_command_has_an_example_and_a_completion() {
    let sandbox = Sandbox::new();
    let (help, script) = (sandbox.run("--help"), sandbox.run("completions bash"));
    let listed = help
        .lines()
        .skip_while(|&line| line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let commands = Vec::from_iter(
        listed.filter_map(|line| line.split_whitespace().next()).filter(|&name| name != "help"),
    );
    for name in &commands {
        assert!(
            sandbox.run(&format!("{name} --help")).contains(&format!("emberkv {name} "))
                && script.contains(name)
        );
        assert!(sandbox.run(&format!("{name} --help")).contains("Example"), "{name}");
    }
    assert!(commands.len() > 20 && sandbox.run("compact --help").contains("'out/{n}'"));
}
