//! A bad call gets an error that says why, and changes nothing.

use emberkv::{Ctr, Error, Options, Store};
use serde_json::json;

use crate::support::*;

#[test]
fn a_bad_batch_changes_nothing() {
    let sandbox = Sandbox::new();
    let table = sandbox.table(json!({"embedx_dim": 1}));
    let good = [0.0, 1.0, 0.0, 0.1, 0.1];
    table.push_with_mark(&[1], &good, 5).unwrap();
    let before = rows(&table);
    let with = |column: usize, value: f32| {
        let mut values = good.repeat(2);
        values[5 + column] = value;
        table.push_with_mark(&[1, 2], &values, 6)
    };
    assert_refused(with(4, f32::NAN), "key 2, at position 1 of the batch: value 4 is NaN");
    assert_refused(with(0, f32::INFINITY), "value 0 is inf");
    assert_refused(with(1, -1.0), "show or click is negative");
    assert_refused(with(2, -0.5), "show or click is negative");
    assert_refused(table.push(&[1, 2], &good), "needs 2 × 5 floats, but the batch has 5");
    assert_refused(table.pull(&[1], &mut [0.0; 5]), "needs 1 × 4 floats");
    assert_refused(table.push_with_mark(&[1], &good, 5), "mark 5 is not above the table's mark, 5");
    assert_eq!((rows(&table), table.mark()), (before, Some(5)));
}

#[test]
fn extreme_but_finite_pushes_leave_finite_rows() {
    for rule in ["naive", "adagrad", "std_adagrad", "adam", "shared_adam", "ftrl"] {
        let sandbox = Sandbox::new();
        let table = sandbox
            .table(json!({"embedx_threshold": 0, "embed_sgd.rule": rule, "embedx_sgd.rule": rule}));
        for (count, gradient) in
            [(0.0, 1.0), (1e-45, 0.0), (1e-45, f32::MAX), (f32::MAX, f32::MIN), (f32::MAX, 1.0)]
        {
            let mut values = [gradient; 12];
            values[1..3].fill(count);
            table.push(&[1, 1], &values.repeat(2)).unwrap();
            assert!(
                row(&table, 1).iter().all(|value| value.is_finite()),
                "{rule}: {:?}",
                row(&table, 1)
            );
        }
    }
}

#[test]
fn a_push_with_no_show_is_not_scaled() {
    let sandbox = Sandbox::new();
    let table = sandbox.table(json!({}));
    push(&table, [1], 0.0, 0.0);
    assert_eq!(row(&table, 1)[5..], [-0.025, 0.25]);
}

#[test]
fn a_wrong_option_is_named() {
    let with = |name, value: serde_json::Value| Ctr::default().with(name, value);
    assert_refused(with("embedx_dims", json!(4)), "did you mean `embedx_dim`?");
    assert_refused(
        with("embed_sgd", json!({"learningrate": 1})),
        "did you mean `embed_sgd.learning_rate`?",
    );
    assert_refused(with("embedx_dim", json!(4097)), "embedx_dim must be from 0 to 4096, not 4097");
    assert_refused(
        with("embed_sgd.rule", json!("adamw")),
        "option embed_sgd.rule: unknown variant",
    );
    assert_refused(
        with("embedx_sgd.weight_bounds", json!([1, -1])),
        "embedx_sgd.weight_bounds must be",
    );
    assert_refused(with("base_threshold", json!(1e99)), "within the range of a 32-bit float");
    assert_refused(Sandbox::new().open(1 << 20), "at least 8 MiB");
}

#[test]
fn options_that_shape_the_data_must_match_and_the_rest_are_kept() {
    let sandbox = Sandbox::new();
    drop(
        sandbox.table(json!({"embedx_dim": 4, "embed_sgd": {"rule": "adam"}, "base_threshold": 7})),
    );
    let store = sandbox.open(SMALL).unwrap();
    assert_refused(store.row_table("t", ctr(json!({"embedx_dim": 8}))), "made with embedx_dim = 4");
    let table = store.row_table("t", ctr(json!({"delta_threshold": 2}))).unwrap();
    assert_refused(table.alter(&Options::new().with("seed", 1)), "made with seed = 0");
    let options = store.stats().unwrap().tables.remove(0).options;
    let names = ["embedx_dim", "embed_sgd.learning_rate", "base_threshold", "delta_threshold"];
    assert_eq!(json!(names.map(|name| options.get(name))), json!([4, 0.001, 7.0, 2.0]));
}

#[test]
fn a_path_that_is_not_a_store_is_left_untouched() {
    let sandbox = Sandbox::new();
    let file = sandbox.write("store/notes.txt", "mine");
    assert_refused(sandbox.open(SMALL), "is not a store: it holds other files");
    assert_refused(Store::options().open(&file), "is not a store: it is not a directory");
    assert_refused(
        Store::options().create(false).open(sandbox.path("other")),
        "there is no store at",
    );
    assert_eq!(files_in(&sandbox.path("")), [file]);
    assert!(!sandbox.path("other").exists());
}

#[test]
fn a_second_owner_and_a_stale_handle_are_refused() {
    let sandbox = Sandbox::new();
    let store = sandbox.open(SMALL).unwrap();
    assert!(matches!(sandbox.open(SMALL), Err(Error::Locked(_))));
    sandbox.fails("tag store name", 1, "is already open");
    assert_refused(store.row_table("../t", Ctr::default()), "cannot name a table");

    let [dropped, kept] = ["a", "b"].map(|name| store.row_table(name, Ctr::default()).unwrap());
    store.drop_table("a").unwrap();
    assert_refused(dropped.delete(&[1]), "table `a` has been dropped");
    store.close().unwrap();
    assert_refused(kept.delete(&[1]), "is closed");
    assert_eq!(sandbox.open(SMALL).unwrap().stats().unwrap().tables.len(), 1);
}
