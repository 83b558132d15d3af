//! Days pass, lazily or eagerly, and a shrink drops what has gone stale.

use emberkv::Pass;
use emberkv::ctr::Save;
use serde_json::json;

use crate::support::*;

#[test]
fn each_day_is_charged_once_whatever_happens_in_between() {
    let sandbox = Sandbox::new();
    let table = sandbox.table(json!({"shard_num": 1}));
    table.set_day(20_000).unwrap();
    push(&table, [1], 100.0, 10.0);
    for day in 20_001..=20_010 {
        table
            .compact(Pass::new().day(day).shrink().save(Save::DayEnd, sandbox.path("save")))
            .unwrap();
        table.pull(&[1], &mut [0.0; 11]).unwrap();
    }
    assert_eq!(row(&table, 1)[1..5], [10.0, 19.0, 81.7073, 8.17073]);
    push(&table, [1], 1.0, 0.0);
    assert_eq!(row(&table, 1)[1..5], [0.0, 19.1, 82.7073, 8.17073]);
}

#[test]
fn the_first_day_ages_nothing_and_a_push_counts_as_today() {
    let sandbox = Sandbox::new();
    let table = sandbox.table(json!({}));
    push(&table, [1], 9.0, 1.0);
    let before = row(&table, 1);
    table.set_day(20_822).unwrap();
    push(&table, [2], 9.0, 1.0);
    assert_eq!(table.compact(Pass::new().shrink()).unwrap().kept, 2);
    assert_eq!([row(&table, 1), row(&table, 2)], [before.clone(), before]);
}

#[test]
fn a_day_that_goes_back_or_expires_everything_is_refused() {
    let sandbox = Sandbox::new();
    let table = sandbox.table(json!({}));
    table.set_day(100).unwrap();
    push(&table, [1], 1000.0, 100.0);
    assert_refused(table.set_day(99), "never goes back");
    assert_refused(table.compact(Pass::new().day(131).shrink()), "would expire every row");
    assert_eq!(table.compact(Pass::new().day(130).shrink()).unwrap().kept, 1);
    assert_eq!(table.compact(Pass::new().day(131).shrink()).unwrap().dropped, 1);
}

#[test]
fn an_age_neither_wraps_nor_stops_decaying() {
    let sandbox = Sandbox::new();
    let table = sandbox.table(json!({"show_click_decay_rate": 0.9999}));
    table.set_day(0).unwrap();
    push(&table, [1], 1000.0, 0.0);
    table.force_day(70_000).unwrap();
    let show = (1000.0 * f64::from(0.9999f32).powi(70_000)) as f32;
    assert_eq!(row(&table, 1)[1..4], [70_000.0, 100.0, show]);
}

#[test]
fn eager_rows_decay_in_a_shrink_and_age_in_a_day_end_save() {
    let sandbox = Sandbox::new();
    let table =
        sandbox.table(json!({"ageing": "eager", "show_click_decay_rate": 0.5, "shard_num": 1}));
    push(&table, [1], 40.0, 8.0);
    push(&table, [2], 10.0, 0.0);
    let report =
        table.compact(Pass::new().shrink().save(Save::DayEnd, sandbox.path("save"))).unwrap();
    assert_eq!((report.kept, report.dropped, report.saved), (1, 1, 1));
    assert_eq!(read_parts(&sandbox.path("save/000"))[&1][1..5], [0.0, 11.2, 20.0, 4.0]);
    assert_eq!(row(&table, 1)[1..5], [1.0, 11.2, 20.0, 4.0]);
}
