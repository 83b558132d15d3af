//! The update rules, PaddlePaddle's five and FTRL-Proximal, in `f32`.
//!
//! Sums go through eight fixed lanes, so the bits of a result do not depend on the vector width
//! that the compiler picks. Finite input always leaves finite weights and state.

use serde::{Deserialize, Serialize};

use crate::random::Draw;
use crate::settings::Check;

/// Gradients are held to this, so that the squares of 4,096 of them still add up in an `f32`.
const GRADIENT_LIMIT: f32 = 1e17;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Naive,
    Adagrad,
    StdAdagrad,
    Adam,
    SharedAdam,
    Ftrl,
}

/// A rule with its options.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Rule {
    pub rule: Kind,
    pub learning_rate: f32,
    pub initial_range: f32,
    pub weight_bounds: [f32; 2],
    pub initial_g2sum: f32,
    pub beta1_decay_rate: f32,
    pub beta2_decay_rate: f32,
    pub ada_epsilon: f32,
    pub beta: f32,
    pub l1: f32,
    pub l2: f32,
}

impl Rule {
    pub fn new(rule: Kind) -> Self {
        Self {
            rule,
            learning_rate: if matches!(rule, Kind::Adam | Kind::SharedAdam) { 0.001 } else { 0.05 },
            initial_range: 0.0001,
            weight_bounds: [-10.0, 10.0],
            initial_g2sum: 3.0,
            beta1_decay_rate: 0.9,
            beta2_decay_rate: 0.999,
            ada_epsilon: 1e-8,
            beta: 1.0,
            l1: 0.0,
            l2: 0.0,
        }
    }

    pub fn checks(&self) -> [Check; 10] {
        let below_one = |beta| (0.0..1.0).contains(&beta);
        [
            ("learning_rate", (0.0..=1e6).contains(&self.learning_rate), "from 0 to 1e6"),
            ("initial_range", self.initial_range >= 0.0, "0 or more"),
            ("weight_bounds", self.weight_bounds[0] <= self.weight_bounds[1], "[lowest, highest]"),
            ("initial_g2sum", self.initial_g2sum > 0.0, "above 0"),
            ("beta1_decay_rate", below_one(self.beta1_decay_rate), "from 0 to below 1"),
            ("beta2_decay_rate", below_one(self.beta2_decay_rate), "from 0 to below 1"),
            ("ada_epsilon", self.ada_epsilon > 0.0, "above 0"),
            ("beta", self.beta >= 0.0, "0 or more"),
            ("l1", self.l1 >= 0.0, "0 or more"),
            ("l2", self.l2 >= 0.0, "0 or more"),
        ]
    }

    /// The floats of state for `weights` weights.
    pub fn state_len(&self, weights: usize) -> usize {
        match self.rule {
            Kind::Naive => 0,
            Kind::Adagrad => 1,
            Kind::StdAdagrad => weights,
            Kind::Adam => 2 * weights + 2,
            Kind::SharedAdam => 4,
            Kind::Ftrl => 2 * weights,
        }
    }

    /// Turns zeros into the state of untrained weights.
    #[inline(always)]
    pub fn start(&self, state: &mut [f32]) {
        if let (Kind::Adam | Kind::SharedAdam, [.., p1, p2]) = (self.rule, state) {
            (*p1, *p2) = (self.beta1_decay_rate, self.beta2_decay_rate);
        }
    }

    #[inline(always)]
    pub fn randomise(&self, weights: &mut [f32], draw: Draw) {
        for (index, weight) in weights.iter_mut().enumerate() {
            let centred = 2.0 * draw.and(index as u64).unit() - 1.0;
            // Adding zero turns the -0 of an empty range into 0.
            *weight = self.bounded(centred * self.initial_range + 0.0);
        }
    }

    /// Steps `weights` by `gradients`. Only the AdaGrads multiply them by `scale` first.
    #[inline(always)]
    pub fn step(&self, weights: &mut [f32], state: &mut [f32], gradients: &[f32], scale: f32) {
        let count = weights.len().max(1) as f32;
        match (self.rule, state) {
            (Kind::Adagrad, [sum]) => {
                let rate = self.adagrad_rate(*sum);
                let [squares] = each_weight(weights, gradients, |weight, gradient| {
                    let scaled = limited(gradient * scale);
                    *weight = self.bounded(*weight - rate * scaled);
                    [scaled * scaled]
                });
                *sum = finite(*sum + squares / count);
            }
            (Kind::StdAdagrad, sums) => {
                each_with_state(weights, [sums], gradients, |weight, [sum], gradient| {
                    let scaled = limited(gradient * scale);
                    *weight = self.bounded(*weight - self.adagrad_rate(sum) * scaled);
                    [finite(sum + scaled * scaled)]
                });
            }
            (Kind::Adam, [moments @ .., p1, p2]) => {
                self.step_adam(weights, moments, gradients, self.adam_rate(p1, p2));
            }
            (Kind::SharedAdam, [m, v, p1, p2]) => {
                let rate = self.adam_rate(p1, p2);
                let sums = each_weight(weights, gradients, |weight, gradient| {
                    self.adam(weight, gradient, rate, *m, *v)
                });
                [*m, *v] = sums.map(|sum| finite(sum / count));
            }
            (Kind::Ftrl, _) if self.learning_rate == 0.0 => {}
            (Kind::Ftrl, state) => {
                let (sums, squares) = state.split_at_mut(weights.len());
                for ((weight, (z, n)), &gradient) in
                    weights.iter_mut().zip(sums.iter_mut().zip(squares)).zip(gradients)
                {
                    self.ftrl(weight, limited(gradient), z, n);
                }
            }
            _ => self.descend(weights, gradients, self.learning_rate),
        }
    }

    #[inline(always)]
    pub fn descend(&self, weights: &mut [f32], gradients: &[f32], rate: f32) {
        each_weight(weights, gradients, |weight, gradient| {
            *weight = self.bounded(*weight - rate * gradient);
            []
        });
    }

    /// `moments` are the means and then the squares, and `rate` is corrected for bias.
    #[inline(always)]
    pub fn step_adam(
        &self,
        weights: &mut [f32],
        moments: &mut [f32],
        gradients: &[f32],
        rate: f32,
    ) {
        let (means, squares) = moments.split_at_mut(weights.len());
        each_with_state(weights, [means, squares], gradients, |weight, [m, v], gradient| {
            self.adam(weight, gradient, rate, m, v)
        });
    }

    #[inline(always)]
    fn adagrad_rate(&self, sum: f32) -> f32 {
        self.learning_rate * (self.initial_g2sum / (self.initial_g2sum + sum)).sqrt()
    }

    /// The bias-corrected rate of this step. Advances the two powers.
    #[inline(always)]
    fn adam_rate(&self, p1: &mut f32, p2: &mut f32) -> f32 {
        let rate = self.learning_rate * ((1.0 - *p2).sqrt() / (1.0 - *p1));
        *p1 *= self.beta1_decay_rate;
        *p2 *= self.beta2_decay_rate;
        rate
    }

    /// Steps one weight, and returns its new moments.
    #[inline(always)]
    fn adam(&self, weight: &mut f32, gradient: f32, rate: f32, m: f32, v: f32) -> [f32; 2] {
        let (beta1, beta2, g) = (self.beta1_decay_rate, self.beta2_decay_rate, limited(gradient));
        let m = beta1 * m + (1.0 - beta1) * g;
        let v = beta2 * v + (1.0 - beta2) * g * g;
        *weight = self.bounded(*weight - rate * (m / (v.sqrt() + self.ada_epsilon)));
        [m, v]
    }

    /// Algorithm 1 of McMahan et al., "Ad Click Prediction: a View from the Trenches" (2013).
    #[inline(always)]
    fn ftrl(&self, weight: &mut f32, gradient: f32, z: &mut f32, n: &mut f32) {
        let stiffness = |n: f32| (self.beta + n.sqrt()) / self.learning_rate + self.l2;
        // The paper starts from zero. A random or imported weight gets the z that stands for it,
        // or else its first step would wipe it out.
        if *z == 0.0 && *n == 0.0 && *weight != 0.0 {
            *z = finite(-*weight * stiffness(0.0) - self.l1.copysign(*weight));
        }
        let squares = finite(*n + gradient * gradient);
        let sigma = (squares.sqrt() - n.sqrt()) / self.learning_rate;
        (*z, *n) = (finite(*z + gradient - sigma * *weight), squares);
        let excess = self.l1.copysign(*z) - *z;
        *weight = self.bounded(if z.abs() <= self.l1 { 0.0 } else { excess / stiffness(*n) });
    }

    #[inline(always)]
    fn bounded(&self, weight: f32) -> f32 {
        between(weight, self.weight_bounds[0], self.weight_bounds[1])
    }
}

/// Calls `step` for each weight and its gradient, and adds up what it returns.
#[inline(always)]
pub(crate) fn each_weight<const N: usize>(
    weights: &mut [f32],
    gradients: &[f32],
    step: impl Fn(&mut f32, f32) -> [f32; N],
) -> [f32; N] {
    let (weight_blocks, last_weights) = weights.as_chunks_mut::<8>();
    let (gradient_blocks, last_gradients) = gradients.as_chunks::<8>();
    let mut sums = [0.0; N];
    if !weight_blocks.is_empty() {
        let mut lanes = [[0.0; 8]; N];
        for (block, &gradients) in weight_blocks.iter_mut().zip(gradient_blocks) {
            let mut weights = *block;
            for lane in 0..8 {
                let terms = step(&mut weights[lane], gradients[lane]);
                (0..N).for_each(|sum| lanes[sum][lane] += terms[sum]);
            }
            *block = weights;
        }
        sums = lanes.map(|[a, b, c, d, e, f, g, h]| ((a + e) + (c + g)) + ((b + f) + (d + h)));
    }
    for (weight, &gradient) in last_weights.iter_mut().zip(last_gradients) {
        let terms = step(weight, gradient);
        (0..N).for_each(|sum| sums[sum] += terms[sum]);
    }
    sums
}

/// Replaces each weight's state with what `step` returns. Blocks are copied out and back, as the
/// compiler's own vectors are too wide to be of use on a short row.
#[inline(always)]
pub(crate) fn each_with_state<const N: usize>(
    weights: &mut [f32],
    mut states: [&mut [f32]; N],
    gradients: &[f32],
    step: impl Fn(&mut f32, [f32; N], f32) -> [f32; N],
) {
    let block = |floats: &[f32], at: usize| *floats[at..].first_chunk::<8>().expect("a block");
    let whole = weights.len() - weights.len() % 8;
    for at in (0..whole).step_by(8) {
        let (mut stepped, gradients) = (block(weights, at), block(gradients, at));
        let mut lanes: [[f32; 8]; N] = std::array::from_fn(|state| block(states[state], at));
        for lane in 0..8 {
            let before = std::array::from_fn(|state| lanes[state][lane]);
            let after = step(&mut stepped[lane], before, gradients[lane]);
            (0..N).for_each(|state| lanes[state][lane] = after[state]);
        }
        weights[at..][..8].copy_from_slice(&stepped);
        (0..N).for_each(|state| states[state][at..][..8].copy_from_slice(&lanes[state]));
    }
    for at in whole..weights.len() {
        let after =
            step(&mut weights[at], std::array::from_fn(|state| states[state][at]), gradients[at]);
        (0..N).for_each(|state| states[state][at] = after[state]);
    }
}

/// Unlike `f32::clamp`, this is two instructions and never returns NaN.
#[inline(always)]
fn between(value: f32, low: f32, high: f32) -> f32 {
    let value = if value > low { value } else { low };
    if value < high { value } else { high }
}

#[inline(always)]
pub(crate) fn limited(gradient: f32) -> f32 {
    between(gradient, -GRADIENT_LIMIT, GRADIENT_LIMIT)
}

/// `value`, or the nearest finite number if it overflowed.
#[inline(always)]
pub(crate) fn finite(value: f32) -> f32 {
    between(value, f32::MIN, f32::MAX)
}
