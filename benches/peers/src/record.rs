//! One comparison, as `benches/python/report.py` reads it.

use std::collections::BTreeMap;

/// Less is better, and the ratio is to the best of `peers`.
#[derive(serde::Serialize)]
pub struct Record<'a> {
    work: String,
    unit: &'a str,
    ours: f64,
    peers: BTreeMap<&'a str, f64>,
    /// Stores that the ratio is not to.
    shown: BTreeMap<&'a str, f64>,
    target: Option<f64>,
}

impl<'a> Record<'a> {
    pub fn new(work: impl ToString, unit: &'a str, ours: f64, peers: &[(&'a str, f64)]) -> Self {
        let (work, peers) = (work.to_string(), peers.iter().copied().collect());
        Self { work, unit, ours, peers, shown: BTreeMap::new(), target: None }
    }

    pub fn beside(self, others: &[(&'a str, f64)]) -> Self {
        Self { shown: others.iter().copied().collect(), ..self }
    }

    pub fn target(self, ratio: impl Into<Option<f64>>) -> Self {
        Self { target: ratio.into(), ..self }
    }

    pub fn print(self) {
        println!("{}", serde_json::to_string(&self).unwrap());
    }
}
