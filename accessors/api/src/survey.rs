//! What an accessor can tell about a whole table.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Named counts and histograms.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Survey {
    /// Numbers of rows.
    #[serde(flatten)]
    pub counts: BTreeMap<&'static str, u64>,
    /// For each quantity, its bins in rising order.
    pub histograms: BTreeMap<&'static str, Vec<Bin>>,
}

/// The rows whose value is from this bin's start up to the next one's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bin {
    /// The start. The first bin also takes anything lower.
    pub from: f32,
    /// The number of rows.
    pub rows: u64,
    /// The options that draw a line at its start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threshold: Option<String>,
}
