//! The contract between the engine and the accessor of a row table.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{
    Configured, Error, ImportSource, Result, Role, RowReader, RowWriter, SaveKind, SaveTarget,
    Scan, Survey,
};

/// Gives meaning to rows of 32-bit words under `u64` keys.
///
/// A row is typed as `f32`s; keep an integer in one with [`f32::from_bits`]. The engine stores
/// every bit as it is.
///
/// **The engine promises** that no other thread touches a row while a method holds it, that
/// repeats of a key in a batch arrive in batch order, and that rows, pulls and pushes have the
/// widths stated here.
///
/// **The author promises** that each method depends on its arguments and the options alone. The
/// engine may call a pass's methods on several copies of a row, and expects them to agree.
///
/// A panic during a write makes the store refuse further calls; it reopens at its last commit.
/// Mark `select` and `update` `#[inline(always)]`, so that they compile into the engine's loop
/// with the widest vectors that the processor has.
pub trait RowAccessor: Configured {
    /// The kinds of save. Use [`NoSave`](crate::NoSave) if there are none.
    type Save: SaveKind;

    /// The widths that a row can have, in words: one to six, rising. A row is born at the first.
    fn widths(&self) -> Vec<usize>;

    /// The floats in a pull, per key.
    fn pull_width(&self) -> usize;

    /// The floats in a push, per key.
    fn push_width(&self) -> usize;

    /// Answers a pull by filling all of `out`.
    fn select(&self, row: &[f32], clock: Clock, out: &mut [f32]);

    /// Answers a pull of a key that has no row.
    #[inline(always)]
    fn select_missing(&self, _key: u64, out: &mut [f32]) {
        crate::words::clear(out);
    }

    /// The accessor that is to apply one batch of pushes, if that is not this one as it stands.
    fn for_step(&self, step: &Step) -> Result<Option<Self>> {
        match step.learning_rate {
            Some(_) => {
                Err(Error::bad_input(format!("the {} accessor has no learning rate", Self::NAME)))
            }
            None => Ok(None),
        }
    }

    /// Applies one push. Returns true to move the row to the next width; see [`Self::widen`].
    fn update(&self, row: &mut [f32], push: &Push<'_>) -> bool;

    /// Fills in a new row, which starts as zeros.
    fn create(&self, _key: u64, _row: &mut [f32], _clock: Clock) {}

    /// Fills in the words, zeros so far, that a row gained by moving to the next width.
    fn widen(&self, _key: u64, _row: &mut [f32]) {}

    /// Whether a push to a missing key creates its row.
    fn admit(&self, _push: &Push<'_>) -> bool {
        true
    }

    /// Whether a pull of a missing key creates its row.
    fn creates_on_pull(&self) -> bool {
        false
    }

    /// Says what is wrong with one push of finite values. Any fault refuses the whole batch.
    fn check_push(&self, _values: &[f32]) -> Result<(), &'static str> {
        Ok(())
    }

    /// Folds a later push for the same key into `first`. A table merges only when asked to.
    #[inline(always)]
    fn merge(&self, first: &mut [f32], later: &[f32]) {
        crate::words::add(later, first);
    }

    /// The most days that the clock may advance at once without being forced.
    fn longest_day_step(&self) -> u32 {
        u32::MAX
    }

    /// The commonest values of a row's first eight words. What matches takes no room on disk.
    fn typical_head(&self) -> [f32; 8] {
        [0.0; 8]
    }

    /// Appends the row as its users know it, in the order of [`Self::fields`].
    fn decode(&self, row: &[f32], _clock: Clock, out: &mut Vec<f32>) {
        out.extend_from_slice(row);
    }

    /// The reverse of [`Self::decode`]: fills the empty `row` from finite `values`, or says what is
    /// wrong with them.
    fn encode(&self, values: &[f32], _clock: Clock, row: &mut Vec<f32>) -> Result<(), String> {
        row.extend_from_slice(values);
        Ok(())
    }

    /// The parts of the widest decoded row. A narrower row has only the first few.
    fn fields(&self) -> Vec<Field> {
        vec![Field::List("values", self.widths().last().copied().unwrap_or(0))]
    }

    /// Judges a row in a shrink pass. The row may be changed only with [`Verdict::Rewrite`] or
    /// [`Verdict::Drop`].
    fn shrink(&self, _row: &mut [f32], _clock: Clock) -> Verdict {
        Verdict::Keep
    }

    /// Settles whatever a [`Role::Extract`] save needs to know about the whole table before it picks rows.
    fn prepare_save(&self, kind: &Self::Save, _rows: &Scan<'_>) -> Result<Self::Save> {
        Ok(kind.clone())
    }

    /// Whether a save of this kind includes the row.
    fn saves(&self, _kind: &Self::Save, _row: &[f32], _clock: Clock) -> bool {
        true
    }

    /// Changes a row after a save, and returns whether it did. It sees the rows that were left out too.
    /// It is not called for an extract, a `changes` save or the kind that an export is.
    fn after_save(&self, _kind: &Self::Save, _row: &mut [f32], _saved: bool) -> bool {
        false
    }

    /// Starts the files of a save.
    fn writer(&self, _kind: &Self::Save, _to: &SaveTarget<'_>) -> Result<Box<dyn RowWriter + '_>> {
        Err(Error::bad_input(format!("the {} accessor has no saves", Self::NAME)))
    }

    /// The [`SaveTarget::origin`] that an exported file was written with. Only a file that has
    /// its table's origin is ever replaced.
    fn origin(&self, _file: &Path) -> Option<String> {
        None
    }

    /// Opens the files of an import.
    fn reader(&self, _from: &ImportSource<'_>) -> Result<Box<dyn RowReader + '_>> {
        Err(Error::bad_input(format!("the {} accessor has no imports", Self::NAME)))
    }

    /// The options in which a table must agree with a save in order to import it. If one of those
    /// for [`Role::Changes`] is altered, the next such save holds every row.
    fn options_in_files(&self, _role: Role) -> &'static [&'static str] {
        Self::FIXED
    }

    /// Describes the whole table.
    fn survey(&self, _rows: &Scan<'_>) -> Result<Survey> {
        Ok(Survey::default())
    }
}

/// What a shrink pass does with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Leave it as it is.
    Keep,
    /// Keep it as the accessor changed it.
    Rewrite,
    /// Delete it.
    Drop,
}

/// A named part of a decoded row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    /// One number.
    Number(&'static str),
    /// So many numbers.
    List(&'static str, usize),
}

/// A table's calendar. Rows keep time by [`Clock::now`], so naming the first day ages nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clock {
    day: Option<u32>,
    now: i32,
}

impl Clock {
    /// The last day that can be set: 9999-12-31, counted from 1970.
    pub const LAST_DAY: u32 = 2_932_896;

    /// The day that the caller last set.
    pub fn day(self) -> Option<u32> {
        self.day
    }

    /// The days that have passed since the first day that was set.
    #[inline]
    pub fn now(self) -> i32 {
        self.now
    }

    /// The same moment under the name that `other` gives to its day.
    #[must_use]
    pub fn named_as(self, other: Self) -> Self {
        Self { day: other.day, ..self }
    }

    /// The clock on `day`, which must not lie in the past.
    pub fn on(self, day: u32) -> Result<Self> {
        let today = self.day.unwrap_or(day);
        if day > Self::LAST_DAY {
            return Err(Error::bad_input(format!(
                "day {day} is past the year 9999; a day number counts days from 1970"
            )));
        }
        if day < today {
            return Err(Error::bad_input(format!(
                "day {day} is before the table's day, {today}; the day never goes back"
            )));
        }
        Ok(Self { day: Some(day), now: self.now + (day - today) as i32 })
    }
}

/// What holds for a whole batch of pushes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Step {
    /// How many batches the table took before this one.
    pub batch: u64,
    /// The rate that the caller wants in place of the table's, from 0 to 1e6.
    pub learning_rate: Option<f32>,
}

impl Step {
    /// A step, as the engine or a test builds it.
    pub fn new(batch: u64, learning_rate: Option<f32>) -> Self {
        Self { batch, learning_rate }
    }
}

/// One key's part of a pushed batch.
#[non_exhaustive]
pub struct Push<'a> {
    /// The key.
    pub key: u64,
    /// The pushed floats.
    pub values: &'a [f32],
    /// The table's calendar.
    pub clock: Clock,
    /// How many batches the table took before this one.
    pub batch: u64,
    repeat: &'a dyn Fn() -> u32,
}

impl<'a> Push<'a> {
    /// A push, as the engine or a test builds it. `repeat` answers [`Push::repeat`].
    #[inline]
    pub fn new(
        key: u64,
        values: &'a [f32],
        clock: Clock,
        batch: u64,
        repeat: &'a dyn Fn() -> u32,
    ) -> Self {
        Self { key, values, clock, batch, repeat }
    }

    /// How often the key came earlier in this batch. The first call in a batch counts all its keys.
    pub fn repeat(&self) -> u32 {
        (self.repeat)()
    }
}
