//! What the file formats need to know about the rows of either accessor.

use emberkv_api::Clock;

use crate::{Ctr, Save};

/// Rows as files hold them, which is decoded.
pub(crate) trait Filed: Sync {
    fn folder(&self) -> Folder;

    fn columns(&self) -> Columns;

    /// Sets `out` to the decoded row as this kind of save holds it.
    fn view(&self, kind: Save, row: &[f32], clock: Clock, out: &mut Vec<f32>);

    /// Sets `row` from decoded `values`, which have one of [`Columns::lens`]. `decayed` says that
    /// any counts are as of today, and not as of the row's last push.
    fn store(
        &self,
        values: &[f32],
        decayed: bool,
        clock: Clock,
        row: &mut Vec<f32>,
    ) -> Result<(), String>;

    /// The longest decoded row that has never been pushed, with every weight at zero.
    fn untrained(&self) -> Vec<f32>;

    /// Paddle's formats hold only CTR rows.
    fn as_ctr(&self) -> Option<&Ctr> {
        None
    }
}

/// How text is dealt into part files.
pub(crate) struct Folder {
    pub table_id: u32,
    pub shards: u32,
    pub compress: bool,
}

/// Where the columns for serving lie in a decoded row.
pub(crate) struct Columns {
    pub numbers: Vec<(&'static str, usize)>,
    pub weights: &'static str,
    /// The column of each row's scale, when the weights are int8.
    pub scales: &'static str,
    pub weights_at: usize,
    pub dim: usize,
    /// The option that sets `dim`.
    pub dim_option: &'static str,
    /// The two lengths that a decoded row may have.
    pub lens: [usize; 2],
}

impl Columns {
    /// Whether a row may have no weights yet.
    pub fn may_be_short(&self) -> bool {
        self.lens[0] == self.weights_at
    }

    pub fn check_len(&self, found: usize) -> Result<(), String> {
        let Self { lens: [short, long], dim_option, dim, .. } = self;
        if self.lens.contains(&found) {
            return Ok(());
        }
        Err(format!(
            "expected {short} or {long} values after the key, found {found}; \
             check the format, {dim_option} ({dim}) and the rules"
        ))
    }
}

pub(crate) fn check_finite(values: &[f32]) -> Result<(), String> {
    if values.iter().fold(true, |finite, value| finite & value.is_finite()) {
        return Ok(());
    }
    Err("a value is not finite; --skip-non-finite leaves such rows out".to_owned())
}

pub(crate) fn check_age(age: f32) -> Result<(), String> {
    if (0.0..=Clock::LAST_DAY as f32).contains(&age) && age as u32 as f32 == age {
        return Ok(());
    }
    Err(format!("{age} is not a number of days; check the format"))
}
