//! Random weights, admission and rounding are fair and repeatable.

use serde_json::json;

use crate::support::*;

#[test]
fn weights_follow_from_the_seed_and_key() {
    let weights = |seed: u64, keys: [u64; 2]| {
        let sandbox = Sandbox::new();
        let table = sandbox
            .table(json!({"seed": seed, "embedx_dim": 500, "embedx_sgd.initial_range": 0.5}));
        push(&table, keys, 100.0, 50.0);
        row(&table, 7)[7..507].to_vec()
    };
    let drawn = weights(1, [7, 8]);
    assert_eq!(drawn, weights(1, [9, 7]));
    assert_ne!(drawn, weights(2, [7, 8]));
    assert!(drawn.iter().all(|weight| weight.abs() <= 0.5));
    assert!((200..300).contains(&drawn.iter().filter(|weight| weight.abs() > 0.25).count()));
    assert!((200..300).contains(&drawn.iter().filter(|&&weight| weight > 0.0).count()));
}

#[test]
fn each_push_is_a_new_chance_of_admission() {
    let sandbox = Sandbox::new();
    let table = sandbox.table(json!({"random_admission": true}));
    push(&table, 0..10_000, 0.0, 0.0);
    assert_eq!(table.len(), 0);
    push(&table, 0..10_000, 2.0, 0.0);
    assert!((1850..2150).contains(&table.len()), "a fifth, not {}", table.len());
    // Two more chances in one batch make 1 - 0.8³.
    push(&table, (0..10_000).chain(0..10_000), 2.0, 0.0);
    assert!((4700..5060).contains(&table.len()), "{}", table.len());
    push(&table, 0..10_000, 1.0, 1.0);
    assert_eq!(table.len(), 10_000);
}

#[test]
fn a_count_keeps_rising_past_two_to_the_24() {
    let sandbox = Sandbox::new();
    let table = sandbox.table(json!({}));
    push(&table, [1], 67_108_864.0, 0.0);
    for _ in 0..10 {
        push(&table, [1; 4000], 1.0, 0.0);
    }
    let gained = row(&table, 1)[3] - 67_108_864.0;
    assert!((38_000.0..42_000.0).contains(&gained), "{gained}");
}
