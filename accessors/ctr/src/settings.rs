//! The CTR accessor's options, their defaults and their ranges.

use emberkv_api::{Error, Options, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::ageing::Ageing;
use crate::rule::{Kind, Rule};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub embedx_dim: usize,
    pub embedx_threshold: f32,
    pub nonclk_coeff: f32,
    pub click_coeff: f32,
    pub base_threshold: f32,
    pub delta_threshold: f32,
    pub delta_keep_days: f32,
    pub show_click_decay_rate: f32,
    pub delete_threshold: f32,
    pub delete_after_unseen_days: f32,
    pub ssd_unseenday_threshold: f32,
    pub show_scale: bool,
    pub zero_init: bool,
    pub create_on_pull: bool,
    pub random_admission: bool,
    pub shard_num: u32,
    pub table_id: u32,
    pub compress_in_save: bool,
    pub cache_rate: f32,
    pub seed: u64,
    pub ageing: Ageing,
    pub embed_sgd: Rule,
    pub embedx_sgd: Rule,
}

impl Settings {
    pub fn defaults(embed: Kind, embedx: Kind) -> Self {
        Self {
            embedx_dim: 8,
            embedx_threshold: 10.0,
            nonclk_coeff: 0.1,
            click_coeff: 1.0,
            base_threshold: 1.5,
            delta_threshold: 0.25,
            delta_keep_days: 16.0,
            show_click_decay_rate: 0.98,
            delete_threshold: 0.8,
            delete_after_unseen_days: 30.0,
            ssd_unseenday_threshold: 1.0,
            show_scale: true,
            zero_init: true,
            create_on_pull: false,
            random_admission: false,
            shard_num: 1000,
            table_id: 0,
            compress_in_save: true,
            cache_rate: 0.00055,
            seed: 0,
            ageing: Ageing::Lazy,
            embed_sgd: Rule::new(embed),
            embedx_sgd: Rule::new(embedx),
        }
    }

    pub fn parse(options: &Options) -> Result<Self> {
        // The rules come first, because the default learning rate depends on them.
        let rules = options.parse(&Self::defaults(Kind::Adagrad, Kind::Adagrad))?;
        let settings =
            options.parse(&Self::defaults(rules.embed_sgd.rule, rules.embedx_sgd.rule))?;
        settings.check(options)?;
        Ok(settings)
    }

    fn check(&self, given: &Options) -> Result<()> {
        let fraction = |value| (0.0..=1.0).contains(&value);
        let own = [
            ("embedx_dim", self.embedx_dim <= 4096, "from 0 to 4096"),
            ("show_click_decay_rate", fraction(self.show_click_decay_rate), "from 0 to 1"),
            ("cache_rate", fraction(self.cache_rate), "from 0 to 1"),
            ("delta_keep_days", self.delta_keep_days >= 0.0, "0 or more"),
            ("delete_after_unseen_days", self.delete_after_unseen_days >= 0.0, "0 or more"),
            ("shard_num", (1..=100_000).contains(&self.shard_num), "from 1 to 100000"),
            ("table_id", self.table_id <= 999, "from 0 to 999"),
        ];
        let groups = [
            ("", &own[..]),
            ("embed_sgd.", &self.embed_sgd.checks()),
            ("embedx_sgd.", &self.embedx_sgd.checks()),
        ];
        check_ranges(self, given, &groups)
    }
}

/// An option's name, whether its value is usable, and what a usable one is.
pub(crate) type Check = (&'static str, bool, &'static str);

/// Fails on the first option out of range. Each group of checks comes with the start of its names.
pub(crate) fn check_ranges(
    settings: &impl Serialize,
    given: &Options,
    groups: &[(&str, &[Check])],
) -> Result<()> {
    let refuse = |name: &str, range: &str| {
        let value = given.get(name).map(ToString::to_string).unwrap_or_default();
        Err(Error::bad_input(format!("option {name} must be {range}, not {value}")))
    };
    // JSON has no infinity, so a number that overflowed its `f32` shows up as null.
    for (name, value) in Options::of(settings).iter() {
        let overflowed = value.is_null() && given.get(name).is_some_and(Value::is_number);
        if overflowed || value.as_array().is_some_and(|list| list.contains(&Value::Null)) {
            return refuse(name, "within the range of a 32-bit float");
        }
    }
    for (group, checks) in groups {
        if let Some((name, _, range)) = checks.iter().find(|(_, usable, _)| !usable) {
            return refuse(&format!("{group}{name}"), range);
        }
    }
    Ok(())
}
