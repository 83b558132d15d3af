//! A log reads the same however it was saved, and a bad one is refused whole.

use emberkv::ctr::clicklog::feature_key;

use crate::support::*;

fn has_key(sandbox: &Sandbox, store: &str, field: u32, value: &str) -> bool {
    let key = feature_key(field, value.as_bytes()).to_string();
    sandbox.scan(store).iter().any(|line| line.split(' ').next() == Some(&key))
}

#[test]
fn every_way_of_saving_a_log_trains_the_same_table() {
    let sandbox = Sandbox::new();
    let tabs = click_log(300, 3, 1);
    let headed = format!("Label,A,B,C\n{}", tabs.replace('\t', ","));
    let each_line = |text: &str, edit: &dyn Fn(&str) -> String| {
        text.lines().map(|line| edit(line) + "\n").collect::<String>()
    };
    let label_last = each_line(&headed.replace("Label", "CLICK"), &|line| {
        line.split_once(',').map(|(label, rest)| format!("{rest},{label}")).unwrap()
    });
    let (first_half, second_half) = tabs.split_at(tabs.len() / 2);
    let variants: Vec<(Vec<u8>, &str)> = vec![
        (tabs.trim_end().into(), ""),
        (tabs.replace('\t', ",").replace('\n', "\r\n").into(), ""),
        (tabs.replace('\t', " ; ").replace('\n', "\r").into(), ""),
        (format!("\u{feff}{headed}").into(), ""),
        (format!("Clicks of May,,,\n\n{}", headed.replace('\n', "\n,,,\n\n")).into(), ""),
        (format!("Clicks, as exported\n{label_last}").into(), ""),
        (each_line(&headed, &|line| format!("\"{}\",", line.replace(',', "\",\""))).into(), ""),
        (headed.replacen("\n0,", "\nLabel,A,B,C\n0.0,", 3).into(), ""),
        (label_last.replace("CLICK", "y").into(), " --label Y"),
        (label_last.split_once('\n').unwrap().1.into(), " --label 4"),
        (format!("\u{feff}{tabs}").encode_utf16().flat_map(u16::to_le_bytes).collect(), ""),
        ([gzip(first_half), gzip(second_half)].concat(), ""),
        (zstd::encode_all(headed.as_bytes(), 1).unwrap(), ""),
    ];
    sandbox.write("clean", &tabs);
    let expected = (sandbox.json("train store t clean --holdout 0.2"), sandbox.scan("store"));
    assert!(expected.0["auc"].as_f64().unwrap() > 0.7 && expected.0["examples"] == 240);
    for (number, (bytes, flags)) in variants.into_iter().enumerate() {
        sandbox.write("log", bytes);
        let report = sandbox.json(&format!("train {number} t log --holdout 0.2{flags}"));
        assert!((report, sandbox.scan(&number.to_string())) == expected, "variant {number}");
    }

    let piped = std::fs::File::open(sandbox.write("log", gzip(&tabs))).unwrap();
    assert!(
        sandbox
            .command("train piped t - --holdout 0.2")
            .stdin(piped)
            .output()
            .unwrap()
            .status
            .success()
    );
    let cut = tabs.match_indices('\n').nth(100).unwrap().0;
    sandbox.write("first", &tabs[..cut]);
    sandbox.write("second", &tabs[cut..]);
    sandbox.run("train split t first second --holdout 0.2");
    assert!(sandbox.scan("piped") == expected.1 && sandbox.scan("split") == expected.1);
}

#[test]
fn counts_are_bucketed_and_ids_ignored_unless_flags_say_otherwise() {
    let sandbox = Sandbox::new();
    sandbox.write("log", "id,click,I1,hour\n900,1,100,100\n901,0,2,\n902,0,-1,7\n");
    sandbox.run("train usual t log");
    assert_eq!(sandbox.scan("usual").len(), 6);
    for (field, value) in [(1, "b21"), (1, "2"), (1, "-1"), (2, "100"), (2, "")] {
        assert!(has_key(&sandbox, "usual", field, value), "{field} {value}");
    }
    sandbox.run("train flagged t log --counts hour --ignore 3");
    assert!(has_key(&sandbox, "flagged", 0, "900") && has_key(&sandbox, "flagged", 2, "b21"));
    assert!(!has_key(&sandbox, "flagged", 1, "2"));

    sandbox.write("criteo", format!("1{}{}\n", "\t100".repeat(13), "\t00000100".repeat(26)));
    sandbox.run("train headless t criteo");
    assert!(
        has_key(&sandbox, "headless", 12, "b21") && has_key(&sandbox, "headless", 13, "00000100")
    );
}

#[test]
fn a_bad_log_names_its_line_and_trains_nothing() {
    let sandbox = Sandbox::new();
    let good = click_log(500, 2, 1);
    sandbox.write("good", &good);
    let cases: [(Vec<u8>, &str, &str); 11] = [
        (
            "1,\"a\nb\",c\n0,d,e\n0,d,e\n0,d,e\n".into(),
            "",
            "line 1: expected 3 columns, found 2; a quote is not closed",
        ),
        (format!("{good}1\ta\n").into(), "", "bad, line 501: expected 3 columns, found 2"),
        (format!("1\ta\n{good}").into(), "", "bad, line 1: expected 3 columns, found 2"),
        (
            format!("\r\n{good}2\ta\tb\n").into(),
            "",
            "bad, line 502: column 1 should hold the label, 0 or 1, not \"2\"",
        ),
        (format!("yes\ta\t7\n{good}").into(), "", "bad, line 1: column 1 should hold the label"),
        (
            "label,I1,b\n1,many,x\n".into(),
            "",
            "bad, line 2: column 2 should hold a count, not \"many\"",
        ),
        (gzip(&good)[..500].into(), "", "the compressed data is cut or damaged"),
        ("\n".into(), "", "bad: it has no examples"),
        ("1\ta\n".into(), "", "bad does not have the same columns as good"),
        (good.clone().into(), " --ignore 9", "there is no column 9"),
        (
            [good.as_bytes(), &vec![b'1'; 17 << 20]].concat(),
            "",
            "line 501: it is longer than 16 MiB",
        ),
    ];
    for (bytes, flags, message) in cases {
        sandbox.write("bad", bytes);
        sandbox.fails(&format!("train store t good bad{flags}"), 2, message);
        assert!(!sandbox.path("store").exists());
    }
}

#[test]
fn a_finished_run_is_repeated_only_on_request_and_a_new_log_starts_afresh() {
    let sandbox = Sandbox::new();
    sandbox.write("monday", format!("label\ta\tb\n{}", click_log(100, 2, 1)));
    sandbox.write("tuesday", click_log(70, 2, 2));
    sandbox.write("swapped", format!("label\tb\ta\n{}", click_log(100, 2, 3)));
    let runs = [
        ("monday", 100),
        ("monday", 0),
        ("monday --again", 100),
        ("tuesday", 70),
        ("tuesday --day 9", 70),
    ];
    for (arguments, examples) in runs {
        assert_eq!(sandbox.json(&format!("train store t {arguments}"))["examples"], examples);
    }
    sandbox.fails("train store t swapped --day 10", 2, "its columns in another order");
    let table = &sandbox.json("stats store")["tables"][0];
    assert!(table["mark"] == 340 && table["day"] == 9);
}
