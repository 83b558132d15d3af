//! AUC and log loss over any number of predictions, in constant memory.

/// Logits within ±16 are told apart to 1/8192. Closer ones count as ties.
const LIMIT: f32 = 16.0;
const BINS: usize = 1 << 18;

/// How well logits have predicted clicks.
#[derive(Clone, Debug)]
pub struct Metrics {
    /// For each range of logits, the examples without and with a click.
    bins: Vec<[u64; 2]>,
    loss: f64,
    count: u64,
}

impl Default for Metrics {
    fn default() -> Self {
        Self { bins: vec![[0; 2]; BINS], loss: 0.0, count: 0 }
    }
}

impl Metrics {
    /// Adds predictions.
    pub fn add(&mut self, logits: &[f32], clicks: &[bool]) {
        for (&logit, &click) in logits.iter().zip(clicks) {
            let bin = ((logit + LIMIT) * (BINS as f32 / (2.0 * LIMIT))) as usize;
            self.bins[bin.min(BINS - 1)][usize::from(click)] += 1;
            let wrongness = f64::from(if click { -logit } else { logit });
            self.loss += wrongness.max(0.0) + (-wrongness.abs()).exp().ln_1p();
            self.count += 1;
        }
    }

    /// The chance that a click was ranked above a non-click. `None` unless there were both.
    pub fn auc(&self) -> Option<f64> {
        let (mut below, mut clicks, mut wins) = (0.0, 0.0, 0.0);
        for [unclicked, clicked] in self.bins.iter().map(|bin| bin.map(|count| count as f64)) {
            wins += clicked * (below + unclicked / 2.0);
            below += unclicked;
            clicks += clicked;
        }
        (below * clicks > 0.0).then(|| wins / (below * clicks))
    }

    /// The mean log loss. `None` if there were no predictions.
    pub fn log_loss(&self) -> Option<f64> {
        (self.count > 0).then(|| self.loss / self.count as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tie_counts_half() {
        let mut metrics = Metrics::default();
        metrics.add(&[0.0, 0.0], &[true, false]);
        assert_eq!((metrics.auc(), metrics.log_loss()), (Some(0.5), Some(2f64.ln())));
        metrics.add(&[99.0, -1.0], &[true, false]);
        assert_eq!(metrics.auc(), Some(3.5 / 4.0));
    }
}
