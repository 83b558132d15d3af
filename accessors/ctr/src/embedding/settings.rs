//! The embedding accessor's options. Where PyTorch has one, the name and default are PyTorch's.

use emberkv_api::{Options, Result};
use serde::{Deserialize, Serialize};

use super::optimizer::Kind;
use crate::settings::check_ranges;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Settings {
    pub dim: usize,
    pub init_std: f32,
    pub seed: u64,
    pub optimizer: Kind,
    pub lr: f32,
    pub lr_decay: f32,
    pub eps: f32,
    pub betas: [f32; 2],
    pub initial_accumulator_value: f32,
    pub delete_after_unseen_days: Option<u32>,
    pub delete_below_count: u32,
}

impl Settings {
    fn defaults(optimizer: Kind) -> Self {
        let is_adagrad = matches!(optimizer, Kind::Adagrad | Kind::RowwiseAdagrad);
        Self {
            dim: 16,
            init_std: 1.0,
            seed: 0,
            optimizer,
            lr: if is_adagrad { 0.01 } else { 0.001 },
            lr_decay: 0.0,
            eps: if is_adagrad { 1e-10 } else { 1e-8 },
            betas: [0.9, 0.999],
            initial_accumulator_value: 0.0,
            delete_after_unseen_days: None,
            delete_below_count: 0,
        }
    }

    pub fn parse(options: &Options) -> Result<Self> {
        // The optimizer comes first, because other defaults depend on it.
        let optimizer = options.parse(&Self::defaults(Kind::Adagrad))?.optimizer;
        let s = options.parse(&Self::defaults(optimizer))?;
        let checks = [
            ("dim", (1..=4096).contains(&s.dim), "from 1 to 4096"),
            ("init_std", (0.0..=1e6).contains(&s.init_std), "from 0 to 1e6"),
            ("lr", (0.0..=1e6).contains(&s.lr), "from 0 to 1e6"),
            ("lr_decay", s.lr_decay >= 0.0, "0 or more"),
            ("eps", s.eps > 0.0, "above 0"),
            ("betas", s.betas.iter().all(|beta| (0.0..1.0).contains(beta)), "from 0 to below 1"),
            ("initial_accumulator_value", s.initial_accumulator_value >= 0.0, "0 or more"),
            ("delete_below_count", s.delete_below_count <= 1 << 24, "from 0 to 16777216"),
        ];
        check_ranges(&s, options, &[("", &checks)]).map(|()| s)
    }
}
