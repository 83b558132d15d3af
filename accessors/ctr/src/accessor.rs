//! The life of a click-through row: creation, pull, push, shrink and the choice of saves.

use std::path::Path;

use emberkv_api::{
    Clock, Configured, Field, ImportSource, Options, Push, Result, Role, RowAccessor, RowReader,
    RowWriter, SaveTarget, Scan, Step, Survey, Verdict, words,
};
use serde_json::Value;

use crate::ageing::{Ageing, Calendar};
use crate::filed::Filed;
use crate::layout::{AGE, CLICK, DELTA_SCORE, EMBED_W, SHOW, SLOT};
use crate::random::Draw;
use crate::rule::{Kind, finite};
use crate::save::{self, Save};
use crate::settings::Settings;

/// From here on an `f32` cannot count in ones.
const EXACT_COUNTS: f32 = (1 << 24) as f32;

/// What a random number is drawn for.
enum Purpose {
    Embed,
    Embedx,
    Admission,
    Show,
    Click,
}

/// Click-through-rate rows, as in PaddlePaddle's sparse tables.
///
/// With D as `embedx_dim`, a pull is `show, click, embed_w, embedx_w[D]` and a push is
/// `slot, show, click, embed_g, embedx_g[D]`.
///
/// ```
/// # use emberkv_ctr::Ctr;
/// let wide = Ctr::default().with("embedx_dim", 64)?.with("embedx_sgd.rule", "adam")?;
/// # Ok::<(), emberkv_api::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Ctr {
    chosen: Options,
    pub(crate) settings: Settings,
    pub(crate) calendar: Calendar,
    /// The words in a short row.
    pub(crate) short: usize,
    /// The words in an extended row.
    pub(crate) extended: usize,
}

impl Default for Ctr {
    /// Chooses no option: a new table gets the defaults, and an existing one keeps what it has.
    fn default() -> Self {
        Self::build(Options::new(), Settings::defaults(Kind::Adagrad, Kind::Adagrad))
    }
}

impl Ctr {
    /// Chooses one option, or a group such as `embed_sgd` given as an object.
    pub fn with(self, name: &str, value: impl Into<Value>) -> Result<Self> {
        Self::from_options(&self.chosen.with(name, value))
    }

    /// D, the length of a row's embedding.
    pub fn dim(&self) -> usize {
        self.settings.embedx_dim
    }

    fn build(chosen: Options, settings: Settings) -> Self {
        let short = EMBED_W + 1 + settings.embed_sgd.state_len(1);
        let dim = settings.embedx_dim;
        Self {
            chosen,
            calendar: Calendar::new(settings.ageing, settings.show_click_decay_rate),
            short,
            extended: short + dim + settings.embedx_sgd.state_len(dim),
            settings,
        }
    }

    #[inline(always)]
    pub(crate) fn score(&self, [show, click]: [f32; 2]) -> f32 {
        (show - click) * self.settings.nonclk_coeff + click * self.settings.click_coeff
    }

    #[inline(always)]
    pub(crate) fn row_score(&self, row: &[f32], clock: Clock) -> f32 {
        self.score(self.calendar.counts(row, clock))
    }

    fn servable(&self, row: &[f32], clock: Clock) -> bool {
        self.row_score(row, clock) >= self.settings.base_threshold
            && self.calendar.unseen_days(row, clock) <= self.settings.delta_keep_days
    }

    #[inline(always)]
    fn draw(&self, key: u64, purpose: Purpose) -> Draw {
        Draw::new(self.settings.seed).and(key).and(purpose as u64)
    }

    /// A number in [0, 1) that is new for each push.
    fn chance(&self, push: &Push<'_>, purpose: Purpose) -> f32 {
        self.draw(push.key, purpose).and(push.batch).and(push.repeat().into()).unit()
    }

    #[inline(always)]
    fn add(&self, count: f32, more: f32, push: &Push<'_>, purpose: Purpose) -> f32 {
        let sum = count + more;
        if sum < EXACT_COUNTS {
            sum
        } else {
            add_at_random(count, more, self.chance(push, purpose))
        }
    }
}

/// Rounds the sum up or down so that it is right on average, given a uniform `chance`.
fn add_at_random(count: f32, more: f32, chance: f32) -> f32 {
    let exact = f64::from(count) + f64::from(more);
    let nearest = finite(exact as f32);
    let below = if f64::from(nearest) > exact { nearest.next_down() } else { nearest };
    let above = finite(below.next_up());
    let rounds_up = f64::from(chance) * f64::from(above - below) < exact - f64::from(below);
    if rounds_up { above } else { below }
}

impl Configured for Ctr {
    const NAME: &'static str = "ctr";
    const FIXED: &'static [&'static str] =
        &["embedx_dim", "embed_sgd.rule", "embedx_sgd.rule", "ageing", "seed"];

    fn from_options(options: &Options) -> Result<Self> {
        Ok(Self::build(options.clone(), Settings::parse(options)?))
    }

    fn options(&self) -> Options {
        Options::of(&self.settings)
    }

    fn chosen(&self) -> Options {
        self.chosen.clone()
    }
}

impl RowAccessor for Ctr {
    type Save = Save;

    fn widths(&self) -> Vec<usize> {
        let mut widths = vec![self.short, self.extended];
        widths.dedup();
        widths
    }

    fn pull_width(&self) -> usize {
        3 + self.dim()
    }

    fn push_width(&self) -> usize {
        4 + self.dim()
    }

    #[inline(always)]
    fn select(&self, row: &[f32], clock: Clock, out: &mut [f32]) {
        let [show, click] = self.calendar.counts(row, clock);
        let (head, embedx) = out.split_at_mut(3);
        head.copy_from_slice(&[show, click, row[EMBED_W]]);
        match row.get(self.short..self.short + embedx.len()) {
            Some(weights) => words::copy(weights, embedx),
            None => words::clear(embedx),
        }
    }

    #[inline(always)]
    fn update(&self, row: &mut [f32], push: &Push<'_>) -> bool {
        let Some((&[slot, show, click, embed_g], embedx_g)) = push.values.split_first_chunk()
        else {
            unreachable!("the engine checks the width of a push")
        };
        let (short, extension) = row.split_at_mut(self.short);
        let [shows, clicks] = self.calendar.counts(short, push.clock);
        self.calendar.touch(short, push.clock);
        let counts = [
            self.add(shows, show, push, Purpose::Show),
            self.add(clicks, click, push, Purpose::Click),
        ];
        [short[SHOW], short[CLICK]] = counts;
        short[SLOT] = slot;
        short[DELTA_SCORE] = finite(short[DELTA_SCORE] + self.score([show, click]));

        let scale = if self.settings.show_scale && show > 0.0 { finite(1.0 / show) } else { 1.0 };
        let (weight, state) = short[EMBED_W..].split_at_mut(1);
        self.settings.embed_sgd.step(weight, state, &[embed_g], scale);
        if extension.is_empty() {
            return self.extended > self.short
                && self.score(counts) >= self.settings.embedx_threshold;
        }
        let (weights, state) = extension.split_at_mut(embedx_g.len());
        self.settings.embedx_sgd.step(weights, state, embedx_g, scale);
        false
    }

    /// The rate is that of `embedx_sgd`, and `embed_sgd`'s changes in proportion.
    fn for_step(&self, step: &Step) -> Result<Option<Self>> {
        let usual = self.settings.embedx_sgd.learning_rate;
        Ok(step.learning_rate.filter(|&rate| rate != usual).map(|rate| {
            let mut stepping = self.clone();
            let Settings { embed_sgd, embedx_sgd, .. } = &mut stepping.settings;
            if usual > 0.0 {
                embed_sgd.learning_rate = (embed_sgd.learning_rate / usual * rate).min(1e6);
            }
            embedx_sgd.learning_rate = rate;
            stepping
        }))
    }

    #[inline(always)]
    fn create(&self, key: u64, row: &mut [f32], clock: Clock) {
        self.calendar.touch(row, clock);
        row[SLOT] = -1.0;
        let (weight, state) = row[EMBED_W..].split_at_mut(1);
        if !self.settings.zero_init {
            self.settings.embed_sgd.randomise(weight, self.draw(key, Purpose::Embed));
        }
        self.settings.embed_sgd.start(state);
    }

    #[inline(always)]
    fn widen(&self, key: u64, row: &mut [f32]) {
        let (weights, state) = row[self.short..].split_at_mut(self.dim());
        self.settings.embedx_sgd.randomise(weights, self.draw(key, Purpose::Embedx));
        self.settings.embedx_sgd.start(state);
    }

    #[inline(always)]
    fn admit(&self, push: &Push<'_>) -> bool {
        !self.settings.random_admission
            || self.chance(push, Purpose::Admission) < self.score([push.values[1], push.values[2]])
    }

    fn creates_on_pull(&self) -> bool {
        self.settings.create_on_pull
    }

    #[inline(always)]
    fn check_push(&self, values: &[f32]) -> Result<(), &'static str> {
        if values[1] < 0.0 || values[2] < 0.0 { Err("show or click is negative") } else { Ok(()) }
    }

    #[inline(always)]
    fn merge(&self, first: &mut [f32], later: &[f32]) {
        words::add(&later[1..], &mut first[1..]);
    }

    fn longest_day_step(&self) -> u32 {
        match self.settings.ageing {
            Ageing::Lazy => self.settings.delete_after_unseen_days as u32,
            Ageing::Eager => u32::MAX,
        }
    }

    /// Most keys of a click log are shown once and not clicked.
    fn typical_head(&self) -> [f32; 8] {
        let mut head = [0.0; 8];
        (head[SHOW], head[DELTA_SCORE]) = (1.0, self.score([1.0, 0.0]));
        head
    }

    fn decode(&self, row: &[f32], clock: Clock, out: &mut Vec<f32>) {
        let [show, click] = self.calendar.counts(row, clock);
        let unseen_days = self.calendar.unseen_days(row, clock);
        out.extend([row[SLOT], unseen_days, row[DELTA_SCORE], show, click]);
        out.extend_from_slice(&row[EMBED_W..]);
    }

    fn encode(&self, values: &[f32], clock: Clock, row: &mut Vec<f32>) -> Result<(), String> {
        self.columns().check_len(values.len())?;
        self.store(values, true, clock, row)
    }

    fn fields(&self) -> Vec<Field> {
        let numbers = ["slot", "unseen_days", "delta_score", "show", "click", "embed_w"];
        let lists = [
            Field::List("embed_state", self.settings.embed_sgd.state_len(1)),
            Field::List("embedx_w", self.dim()),
            Field::List("embedx_state", self.settings.embedx_sgd.state_len(self.dim())),
        ];
        numbers.map(Field::Number).into_iter().chain(lists).collect()
    }

    #[inline]
    fn shrink(&self, row: &mut [f32], clock: Clock) -> Verdict {
        let eager = self.settings.ageing == Ageing::Eager;
        if eager {
            row[SHOW] *= self.settings.show_click_decay_rate;
            row[CLICK] *= self.settings.show_click_decay_rate;
        }
        if self.row_score(row, clock) < self.settings.delete_threshold
            || self.calendar.unseen_days(row, clock) > self.settings.delete_after_unseen_days
        {
            Verdict::Drop
        } else if eager {
            Verdict::Rewrite
        } else {
            Verdict::Keep
        }
    }

    fn prepare_save(&self, kind: &Save, rows: &Scan<'_>) -> Result<Save> {
        match kind {
            Save::Hot => save::hot_threshold(self, rows).map(Save::HotAbove),
            kind => Ok(*kind),
        }
    }

    #[inline]
    fn saves(&self, kind: &Save, row: &[f32], clock: Clock) -> bool {
        match *kind {
            Save::Checkpoint | Save::DayEnd | Save::Changes => true,
            Save::Delta => {
                row[DELTA_SCORE] >= self.settings.delta_threshold && self.servable(row, clock)
            }
            Save::Base => row[DELTA_SCORE] >= 0.0 && self.servable(row, clock),
            Save::HotAbove(show) => {
                self.calendar.counts(row, clock)[0] > show && self.servable(row, clock)
            }
            Save::Hot => unreachable!("`prepare_save` sets the threshold"),
        }
    }

    #[inline]
    fn after_save(&self, kind: &Save, row: &mut [f32], saved: bool) -> bool {
        match kind {
            Save::Delta | Save::Base if saved && row[DELTA_SCORE] != 0.0 => row[DELTA_SCORE] = 0.0,
            Save::DayEnd if self.settings.ageing == Ageing::Eager => row[AGE] += 1.0,
            _ => return false,
        }
        true
    }

    fn writer(&self, kind: &Save, to: &SaveTarget<'_>) -> Result<Box<dyn RowWriter + '_>> {
        crate::formats::writer(self, *kind, to)
    }

    fn origin(&self, file: &Path) -> Option<String> {
        crate::formats::origin(file)
    }

    fn reader(&self, from: &ImportSource<'_>) -> Result<Box<dyn RowReader + '_>> {
        crate::formats::reader(self, from)
    }

    fn options_in_files(&self, role: Role) -> &'static [&'static str] {
        // Rows that a `changes` save leaves out have to age alike on both sides.
        const NAMES: [&str; 5] =
            ["embedx_dim", "embed_sgd.rule", "embedx_sgd.rule", "ageing", "show_click_decay_rate"];
        if role == Role::Changes { &NAMES } else { &NAMES[..3] }
    }

    fn survey(&self, rows: &Scan<'_>) -> Result<Survey> {
        crate::survey::survey(self, rows)
    }
}
