//! A checkpoint is the table bit for bit, and so are its `changes` saves imported in order.

use emberkv::ctr::Save;
use emberkv::{Export, Import, Options, Pass};
use proptest::prelude::*;
use serde_json::json;

use crate::support::*;

#[derive(Clone, Debug)]
enum Step {
    Push(Vec<u64>, u8),
    Delete(Vec<u64>),
    Days(u32),
    Shrink,
    Save(Save, bool),
    Tag,
    Restore,
    Decay(f32),
    Reopen,
}

fn step() -> impl Strategy<Value = Step> {
    let keys = || prop::collection::vec(0..120u64, 0..60);
    let kind = prop::sample::select(vec![
        Save::Changes,
        Save::Changes,
        Save::Changes,
        Save::Base,
        Save::DayEnd,
    ]);
    prop_oneof![
        6 => (keys(), 0..40u8).prop_map(|(keys, show)| Step::Push(keys, show)),
        2 => keys().prop_map(Step::Delete),
        2 => (0..3u32).prop_map(Step::Days),
        1 => Just(Step::Shrink),
        5 => (kind, any::<bool>()).prop_map(|(kind, shrink)| Step::Save(kind, shrink)),
        1 => Just(Step::Tag),
        1 => Just(Step::Restore),
        1 => (0.5..1f32).prop_map(Step::Decay),
        1 => Just(Step::Reopen),
    ]
}

/// A restore takes the day back, and a follower that stayed on the later day aged rows wrongly.
#[test]
fn a_follower_goes_back_in_time_with_a_restore() {
    let (sandbox, elsewhere) = (Sandbox::new(), Sandbox::new());
    let (store, follower) = (sandbox.open(SMALL).unwrap(), elsewhere.table(json!({})));
    let table = store.row_table("t", ctr(json!({"shard_num": 1}))).unwrap();
    let follow = |day| {
        let report = table.compact(Pass::new().day(day).save(Save::Changes, sandbox.path("{n}")));
        follower.import_from(Import::new(report.unwrap().saved_to.unwrap())).unwrap();
    };
    table.set_day(10).unwrap();
    push(&table, [1], 4.0, 0.0);
    store.tag("early").unwrap();
    push(&table, [2], 4.0, 0.0);
    follow(15);
    store.restore("early").unwrap();
    follow(10);
    follow(11);
    assert_eq!((rows(&follower), follower.day()), (rows(&table), Some(11)));
}

/// A lazy count that is saved on one day and read on another is rounded twice.
fn agree(ours: &Rows, theirs: &Rows, lazy: bool) -> bool {
    let same = |(at, (a, b)): (usize, (&f32, &f32))| {
        a == b || lazy && (3..5).contains(&at) && (a - b).abs() <= 3e-7 * a
    };
    ours.keys().eq(theirs.keys())
        && ours
            .values()
            .zip(theirs.values())
            .all(|(a, b)| a.len() == b.len() && a.iter().zip(b).enumerate().all(same))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, max_shrink_iters: 300, ..ProptestConfig::default() })]

    #[test]
    fn saves_rebuild_the_table(
        steps in prop::collection::vec(step(), 10..40),
        lazy in any::<bool>(),
        rule in prop::sample::select(vec!["naive", "adagrad", "std_adagrad", "adam", "shared_adam", "ftrl"]),
    ) {
        let options = || json!({
            "ageing": if lazy { "lazy" } else { "eager" }, "embed_sgd.rule": rule, "embedx_sgd.rule": rule,
            "embedx_dim": 3, "shard_num": 2, "delete_after_unseen_days": 4,
        });
        let [sandbox, second, third] = [(); 3].map(|()| Sandbox::new());
        let (mut store, follower, mut tags) = (sandbox.open(SMALL).unwrap(), second.table(options()), 0);
        let mut table = store.row_table("t", ctr(options())).unwrap();
        for step in steps.into_iter().chain([Step::Save(Save::Changes, false)]) {
            match step {
                Step::Push(keys, show) => push(&table, keys, show.into(), (show / 8).into()),
                Step::Delete(keys) => drop(table.delete(&keys).unwrap()),
                Step::Days(days) => table.set_day(table.day().unwrap_or(500) + days).unwrap(),
                Step::Shrink => drop(table.compact(Pass::new().shrink()).unwrap()),
                Step::Save(kind, shrink) => {
                    let pass = Pass::new().save(kind, sandbox.path("{n}"));
                    let to = table.compact(if shrink { pass.shrink() } else { pass }).unwrap().saved_to.unwrap();
                    if kind == Save::Changes {
                        let rate = store.stats().unwrap().tables[0].options.get("show_click_decay_rate").cloned();
                        follower.alter(&Options::new().with("show_click_decay_rate", rate)).unwrap();
                        follower.import_from(Import::new(to)).unwrap();
                        prop_assert!(agree(&rows(&table), &rows(&follower), lazy));
                    }
                }
                Step::Tag => {
                    tags += 1;
                    store.tag(&tags.to_string()).unwrap();
                }
                Step::Restore if tags > 0 => store.restore(&tags.to_string()).unwrap(),
                Step::Restore => {}
                Step::Decay(rate) => table.alter(&Options::new().with("show_click_decay_rate", rate)).unwrap(),
                Step::Reopen => {
                    store.close().unwrap();
                    store = sandbox.open(SMALL).unwrap();
                    table = store.row_table("t", ctr(options())).unwrap();
                }
            }
        }
        table.export_to(Export::new(sandbox.path("checkpoint"))).unwrap();
        let copy = third.table(options());
        copy.import_from(Import::new(sandbox.path("checkpoint"))).unwrap();
        prop_assert_eq!((rows(&copy), copy.day()), (rows(&table), table.day()));
    }
}
