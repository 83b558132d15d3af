//! A row accessor: counters that fade day by day, and are dropped once they are negligible.

use emberkv::api::{Clock, Configured, Field, NoSave, Push, Verdict};
use emberkv::{Options, Pass, Result, RowAccessor, Store};

/// A row is the count and the day on which it was that.
#[derive(serde::Serialize, serde::Deserialize)]
struct Counter {
    half_life_days: f32,
}

impl Counter {
    fn count(&self, row: &[f32], clock: Clock) -> f32 {
        row[0] * ((row[1] - clock.now() as f32) / self.half_life_days).exp2()
    }
}

impl Configured for Counter {
    const NAME: &'static str = "counter";

    fn from_options(options: &Options) -> Result<Self> {
        options.parse(&Self { half_life_days: 7.0 })
    }

    fn options(&self) -> Options {
        Options::of(self)
    }
}

impl RowAccessor for Counter {
    type Save = NoSave;

    fn widths(&self) -> Vec<usize> {
        vec![2]
    }

    fn pull_width(&self) -> usize {
        1
    }

    fn push_width(&self) -> usize {
        1
    }

    fn select(&self, row: &[f32], clock: Clock, out: &mut [f32]) {
        out[0] = self.count(row, clock);
    }

    fn update(&self, row: &mut [f32], push: &Push<'_>) -> bool {
        (row[0], row[1]) = (self.count(row, push.clock) + push.values[0], push.clock.now() as f32);
        false
    }

    fn shrink(&self, row: &mut [f32], clock: Clock) -> Verdict {
        if self.count(row, clock) < 0.5 { Verdict::Drop } else { Verdict::Keep }
    }

    fn fields(&self) -> Vec<Field> {
        vec![Field::Number("count"), Field::Number("day")]
    }
}

fn main() -> Result<()> {
    let dir = tempfile::tempdir().expect("a temporary directory");
    let views = Store::options().open(&dir)?.row_table("views", Counter { half_life_days: 7.0 })?;
    views.set_day(0)?;
    views.push(&[1, 2], &[100.0, 1.0])?;
    let report = views.compact(Pass::new().day(14).shrink())?;
    let mut counts = [0.0; 2];
    views.pull(&[1, 2], &mut counts)?;
    assert_eq!((counts, report.dropped), ([25.0, 0.0], 1));
    println!("After two weeks the counts are {counts:?}.");
    Ok(())
}

#[test]
fn it_keeps_the_contract() -> Result<()> {
    use emberkv::kit::{check_row_accessor, proptest::collection::vec};
    check_row_accessor(Counter { half_life_days: 7.0 }, vec(0f32..9.0, 1));
    main()
}
