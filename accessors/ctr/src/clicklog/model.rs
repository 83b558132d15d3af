//! A factorisation machine (Rendle, 2010) whose every weight is in a CTR table.
//!
//! An example's logit is the sum of its keys' `embed_w`, plus the dot products of each pair of
//! their `embedx_w`. There is no bias: common keys take its place, and so nothing outside the
//! table has to be saved. The pushes for a key are merged, so that the table averages them by
//! show and a common key takes one step a batch.

use hashbrown::HashMap;

use super::Examples;

/// Turns pulled rows into predictions, and into the push that follows the log loss downhill.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    fields: Vec<u32>,
    positions: HashMap<u64, usize>,
    distinct: Vec<u64>,
    /// For each key of the examples, its position in `distinct`.
    uses: Vec<usize>,
    /// The sum of one example's embeddings.
    sum: Vec<f32>,
    logits: Vec<f32>,
    pushes: Vec<f32>,
}

/// The outcome of one batch.
#[non_exhaustive]
pub struct Step<'a> {
    /// The logit of each example.
    pub logits: &'a [f32],
    /// The keys to push.
    pub keys: &'a [u64],
    /// What to push for them.
    pub pushes: &'a [f32],
}

impl Machine {
    /// A machine for embeddings of length `dim`. A key's slot is the number of its field.
    pub fn new(fields: Vec<u32>, dim: usize) -> Self {
        Self { fields, sum: vec![0.0; dim], ..Self::default() }
    }

    /// Starts on a batch, and returns the keys to pull.
    pub fn keys(&mut self, examples: &Examples) -> &[u64] {
        self.positions.clear();
        self.distinct.clear();
        self.uses.clear();
        self.uses.extend(examples.keys.iter().map(|&key| {
            *self.positions.entry(key).or_insert_with(|| {
                self.distinct.push(key);
                self.distinct.len() - 1
            })
        }));
        &self.distinct
    }

    /// Finishes the batch, given the pull of its keys.
    pub fn step(&mut self, examples: &Examples, pulled: &[f32]) -> Step<'_> {
        let dim = self.sum.len();
        let weights =
            |at: usize| (pulled[at * (3 + dim) + 2], &pulled[at * (3 + dim) + 3..][..dim]);
        self.logits.clear();
        self.pushes.clear();
        self.pushes.resize(self.distinct.len() * (4 + dim), 0.0);
        for (&click, uses) in examples.clicks.iter().zip(self.uses.chunks_exact(self.fields.len()))
        {
            let mut logit = 0.0;
            self.sum.fill(0.0);
            for (linear, embedding) in uses.iter().map(|&at| weights(at)) {
                logit += linear
                    + self.sum.iter().zip(embedding).map(|(sum, weight)| sum * weight).sum::<f32>();
                self.sum.iter_mut().zip(embedding).for_each(|(sum, weight)| *sum += weight);
            }
            self.logits.push(logit);
            let error = 1.0 / (1.0 + (-logit).exp()) - f32::from(click);
            for (&at, &field) in uses.iter().zip(&self.fields) {
                let (head, gradients) = self.pushes[at * (4 + dim)..][..4 + dim].split_at_mut(4);
                head.copy_from_slice(&[
                    field as f32,
                    head[1] + 1.0,
                    head[2] + f32::from(click),
                    head[3] + error,
                ]);
                for ((gradient, sum), weight) in
                    gradients.iter_mut().zip(&self.sum).zip(weights(at).1)
                {
                    *gradient += error * (sum - weight);
                }
            }
        }
        Step { logits: &self.logits, keys: &self.distinct, pushes: &self.pushes }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_push_is_the_slope_of_the_log_loss() {
        let examples = Examples { clicks: vec![true, true], keys: vec![1, 2, 3, 1, 2, 4] };
        let mut machine = Machine::new(vec![0, 1, 2], 2);
        assert_eq!(machine.keys(&examples), [1, 2, 3, 4]);
        let pulled: Vec<f32> = (0..20).map(|n| (n as f32 * 1.7).sin() / 2.0).collect();
        let pushes = machine.step(&examples, &pulled).pushes.to_vec();
        for (key, weight) in (0..4).flat_map(|key| (0..3).map(move |weight| (key, weight))) {
            let [below, above] = [-0.01, 0.01].map(|nudge| {
                let mut nudged = pulled.clone();
                nudged[key * 5 + 2 + weight] += nudge;
                let logits = machine.step(&examples, &nudged).logits;
                logits.iter().map(|logit| (-logit).exp().ln_1p()).sum::<f32>()
            });
            assert!(((above - below) / 0.02 - pushes[key * 6 + 3 + weight]).abs() < 1e-3);
        }
    }
}
