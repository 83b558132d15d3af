//! Plain embedding rows, which behave as `torch.nn.Embedding` does under PyTorch's optimizers.
//!
//! ```text
//! stored    date of the last push, count, weights[D], state
//! decoded   weights[D], count, unseen_days, state
//! ```

mod optimizer;
mod save;
mod settings;

use std::path::Path;
use std::sync::Arc;

use emberkv_api::{
    Clock, Configured, Field, ImportSource, Options, Push, Result, Role, RowAccessor, RowReader,
    RowWriter, SaveTarget, Scan, Step, Survey, Verdict, words,
};
use optimizer::Optimizer;
pub use save::Save;
use serde_json::Value;
use settings::Settings;

use crate::ageing::{days_ago, days_since};
use crate::filed::Filed;
use crate::random::Draw;
use crate::survey::{bins, count};

const DATE: usize = 0;
/// The pushes so far. It stops at 2²⁴.
const COUNT: usize = 1;
const WEIGHTS: usize = 2;

/// A vector of `dim` floats for each key. A pull is the vector, and a push its gradient.
///
/// A key that has never been pushed reads as its starting vector, and takes no room.
///
/// ```
/// # use emberkv_ctr::Embedding;
/// let users = Embedding::default().with("dim", 64)?.with("optimizer", "adam")?;
/// # Ok::<(), emberkv_api::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Embedding {
    chosen: Arc<Options>,
    settings: Settings,
    optimizer: Optimizer,
}

impl Default for Embedding {
    /// Chooses no option: a new table gets the defaults, and an existing one keeps what it has.
    fn default() -> Self {
        Self::from_options(&Options::new()).expect("the defaults are in range")
    }
}

impl Embedding {
    /// Chooses one option.
    pub fn with(self, name: &str, value: impl Into<Value>) -> Result<Self> {
        Self::from_options(&self.chosen().with(name, value))
    }

    /// The length of a vector.
    pub fn dim(&self) -> usize {
        self.settings.dim
    }

    fn width(&self) -> usize {
        WEIGHTS + self.dim() + self.optimizer.state_len(self.dim())
    }

    fn is_stale(&self, row: &[f32], clock: Clock) -> bool {
        let too_old = |days: u32| days_since(row[DATE], clock) > days as f32;
        row[COUNT] < self.settings.delete_below_count as f32
            || self.settings.delete_after_unseen_days.is_some_and(too_old)
    }
}

impl Configured for Embedding {
    const NAME: &'static str = "embedding";
    const FIXED: &'static [&'static str] = &["dim", "optimizer", "init_std", "seed"];

    fn from_options(options: &Options) -> Result<Self> {
        let settings = Settings::parse(options)?;
        let optimizer = Optimizer::new(&settings, &Step::new(0, None));
        Ok(Self { chosen: Arc::new(options.clone()), settings, optimizer })
    }

    fn options(&self) -> Options {
        Options::of(&self.settings)
    }

    fn chosen(&self) -> Options {
        Options::clone(&self.chosen)
    }
}

impl RowAccessor for Embedding {
    type Save = Save;

    fn widths(&self) -> Vec<usize> {
        vec![self.width()]
    }

    fn pull_width(&self) -> usize {
        self.dim()
    }

    fn push_width(&self) -> usize {
        self.dim()
    }

    #[inline(always)]
    fn select(&self, row: &[f32], _clock: Clock, out: &mut [f32]) {
        words::copy(&row[WEIGHTS..][..out.len()], out);
    }

    #[inline(always)]
    fn select_missing(&self, key: u64, out: &mut [f32]) {
        let draw = Draw::new(self.settings.seed).and(key);
        for (index, weight) in out.iter_mut().enumerate() {
            // Adding zero turns the -0 of no deviation into 0.
            *weight = draw.and(index as u64).bell() * self.settings.init_std + 0.0;
        }
    }

    fn for_step(&self, step: &Step) -> Result<Option<Self>> {
        Ok(Some(Self { optimizer: Optimizer::new(&self.settings, step), ..self.clone() }))
    }

    #[inline(always)]
    fn update(&self, row: &mut [f32], push: &Push<'_>) -> bool {
        (row[DATE], row[COUNT]) = (days_ago(0, push.clock), row[COUNT] + 1.0);
        let (weights, state) = row[WEIGHTS..].split_at_mut(push.values.len());
        self.optimizer.step(weights, state, push.values);
        false
    }

    #[inline(always)]
    fn create(&self, key: u64, row: &mut [f32], clock: Clock) {
        row[DATE] = days_ago(0, clock);
        let (weights, state) = row[WEIGHTS..].split_at_mut(self.dim());
        self.select_missing(key, weights);
        state.fill(self.optimizer.first_state);
    }

    fn longest_day_step(&self) -> u32 {
        self.settings.delete_after_unseen_days.map_or(u32::MAX, |days| days.max(1))
    }

    fn typical_head(&self) -> [f32; 8] {
        std::array::from_fn(|word| f32::from(word == COUNT))
    }

    fn decode(&self, row: &[f32], clock: Clock, out: &mut Vec<f32>) {
        let (weights, state) = row[WEIGHTS..].split_at(self.dim());
        out.extend_from_slice(weights);
        out.extend([row[COUNT], days_since(row[DATE], clock)]);
        out.extend_from_slice(state);
    }

    /// Weights alone make a row that has yet to be trained.
    fn encode(&self, values: &[f32], clock: Clock, row: &mut Vec<f32>) -> Result<(), String> {
        self.columns().check_len(values.len())?;
        self.store(values, true, clock, row)
    }

    fn fields(&self) -> Vec<Field> {
        vec![
            Field::List("weight", self.dim()),
            Field::Number("count"),
            Field::Number("unseen_days"),
            Field::List("state", self.optimizer.state_len(self.dim())),
        ]
    }

    #[inline]
    fn shrink(&self, row: &mut [f32], clock: Clock) -> Verdict {
        if self.is_stale(row, clock) { Verdict::Drop } else { Verdict::Keep }
    }

    fn writer(&self, kind: &Save, to: &SaveTarget<'_>) -> Result<Box<dyn RowWriter + '_>> {
        crate::formats::writer(self, kind.as_ctr(), to)
    }

    fn origin(&self, file: &Path) -> Option<String> {
        crate::formats::origin(file)
    }

    fn reader(&self, from: &ImportSource<'_>) -> Result<Box<dyn RowReader + '_>> {
        crate::formats::reader(self, from)
    }

    fn options_in_files(&self, role: Role) -> &'static [&'static str] {
        // A follower has to give a key without a row the same starting vector.
        if role == Role::Changes { Self::FIXED } else { &Self::FIXED[..2] }
    }

    fn survey(&self, rows: &Scan<'_>) -> Result<Survey> {
        let Settings { delete_below_count, delete_after_unseen_days, .. } = self.settings;
        let mut counts = bins(
            &[0.0, 2.0, 10.0, 100.0, 1e3, 1e4, 1e5],
            &[("delete_below_count", delete_below_count as f32)],
        );
        let expired =
            delete_after_unseen_days.map(|days| ("delete_after_unseen_days", days as f32 + 1.0));
        let (mut ages, mut would_drop) =
            (bins(&[0.0, 1.0, 2.0, 4.0, 8.0, 31.0], expired.as_slice()), 0);
        rows.for_each(|row| {
            count(&mut counts, row[COUNT]);
            count(&mut ages, days_since(row[DATE], rows.clock));
            would_drop += u64::from(self.is_stale(row, rows.clock));
        })?;
        let mut survey = Survey::default();
        survey.counts = [("would_drop", would_drop)].into();
        survey.histograms = [("count", counts), ("unseen_days", ages)].into();
        Ok(survey)
    }
}
