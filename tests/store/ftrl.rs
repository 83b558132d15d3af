//! FTRL-Proximal follows its paper.

use serde_json::json;

use crate::support::*;

#[test]
fn weights_follow_algorithm_1() {
    let (alpha, beta, l1, l2) = (0.3, 0.5, 0.6, 2.0);
    let sandbox = Sandbox::new();
    let rule = json!({"rule": "ftrl", "learning_rate": alpha, "beta": beta, "l1": l1, "l2": l2});
    let table =
        sandbox.table(json!({"embedx_dim": 0, "embed_sgd": rule, "embedx_sgd.rule": "naive"}));
    let (mut w, mut z, mut n, mut zeros) = (0.0f64, 0.0f64, 0.0f64, 0);
    for g in [0.25, 0.5, 1.0, -0.75, -0.75, -2.0, 0.125f64] {
        table.push(&[1], &[0.0, 4.0, 0.0, g as f32]).unwrap();
        z += g - ((n + g * g).sqrt() - n.sqrt()) / alpha * w;
        n += g * g;
        w = if z.abs() <= l1 {
            0.0
        } else {
            -(z - z.signum() * l1) / ((beta + n.sqrt()) / alpha + l2)
        };
        zeros += usize::from(w == 0.0);
        for (ours, paper) in row(&table, 1)[5..].iter().zip([w, z, n]) {
            assert!((f64::from(*ours) - paper).abs() <= 1e-5 * paper.abs(), "{ours} {paper}");
        }
    }
    assert!(zeros > 0 && w != 0.0);
}

#[test]
fn the_first_step_starts_from_the_random_weights() {
    let sandbox = Sandbox::new();
    let table = sandbox.table(json!({"embedx_threshold": 0, "embedx_sgd": {"rule": "ftrl", "initial_range": 1, "l1": 0.1}}));
    push(&table, [1], 1.0, 0.0);
    let before = row(&table, 1);
    table.push(&[1], &[0.0; 12]).unwrap();
    assert!(
        before[7..15]
            .iter()
            .zip(&row(&table, 1)[7..15])
            .all(|(a, b)| *a != 0.0 && (a - b).abs() < 1e-6)
    );
}
