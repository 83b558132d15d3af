//! PyTorch's `SGD`, `Adagrad` and `SparseAdam`, and FBGEMM's row-wise AdaGrad.

use emberkv_api::Step;
use serde::{Deserialize, Serialize};

use super::settings::Settings;
use crate::rule::{self, Rule, each_weight, each_with_state, finite, limited};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    Sgd,
    Adagrad,
    RowwiseAdagrad,
    Adam,
}

/// An optimizer at one step.
#[derive(Clone, Debug)]
pub(super) struct Optimizer {
    kind: Kind,
    /// The learning rate, with whatever depends on the number of the step folded in.
    rate: f32,
    /// Paddle's Adam differs only in where it counts steps, and in having bounds.
    rule: Rule,
    pub first_state: f32,
}

impl Optimizer {
    pub fn new(settings: &Settings, step: &Step) -> Self {
        let ([beta1, beta2], earlier) = (settings.betas, step.batch as f64);
        let (factor, first_state) = match settings.optimizer {
            Kind::Sgd => (1.0, 0.0),
            Kind::Adam => {
                let corrected = |beta: f32| 1.0 - f64::from(beta).powf(earlier + 1.0);
                (corrected(beta2).sqrt() / corrected(beta1), 0.0)
            }
            Kind::Adagrad | Kind::RowwiseAdagrad => (
                1.0 / (1.0 + earlier * f64::from(settings.lr_decay)),
                settings.initial_accumulator_value,
            ),
        };
        let rule = Rule {
            weight_bounds: [f32::MIN, f32::MAX],
            beta1_decay_rate: beta1,
            beta2_decay_rate: beta2,
            ada_epsilon: settings.eps,
            ..Rule::new(rule::Kind::Adam)
        };
        let rate = f64::from(step.learning_rate.unwrap_or(settings.lr)) * factor;
        Self { kind: settings.optimizer, rate: rate as f32, rule, first_state }
    }

    pub fn state_len(&self, dim: usize) -> usize {
        match self.kind {
            Kind::Sgd => 0,
            Kind::RowwiseAdagrad => 1,
            Kind::Adagrad => dim,
            Kind::Adam => 2 * dim,
        }
    }

    /// The part of `state` that holds sums of squares.
    pub fn squares<'a>(&self, state: &'a [f32]) -> &'a [f32] {
        if self.kind == Kind::Adam { &state[state.len() / 2..] } else { state }
    }

    #[inline(always)]
    pub fn step(&self, weights: &mut [f32], state: &mut [f32], gradients: &[f32]) {
        let (rate, eps) = (self.rate, self.rule.ada_epsilon);
        match self.kind {
            Kind::Sgd => self.rule.descend(weights, gradients, rate),
            Kind::Adam => self.rule.step_adam(weights, state, gradients, rate),
            Kind::Adagrad => {
                each_with_state(weights, [state], gradients, |weight, [sum], gradient| {
                    let gradient = limited(gradient);
                    let sum = finite(sum + gradient * gradient);
                    *weight = finite(*weight - rate * (gradient / (sum.sqrt() + eps)));
                    [sum]
                })
            }
            Kind::RowwiseAdagrad => {
                let [squares] =
                    each_weight(weights, gradients, |_, gradient| [gradient * gradient]);
                state[0] = finite(state[0] + squares / weights.len() as f32);
                self.rule.descend(weights, gradients, finite(rate / (state[0].sqrt() + eps)));
            }
        }
    }
}
