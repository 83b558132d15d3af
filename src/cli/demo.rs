//! The demo: a few days in the life of a table that is far larger than its memory.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use emberkv_api::AtPath;
use serde::Serialize;

use super::Context;
use super::output::{advance, count, grid, optional, size};
use crate::ctr::Save;
use crate::train::{ColumnChoices, Logs, Trained, Training};
use crate::{Ctr, Error, Pass, Report, Result, RowTable};

const DAYS: u32 = 4;
const EXAMPLES_PER_DAY: usize = 100_000;
const MEMORY: usize = 8 << 20;
/// Each field has up to 2 to the power of this many values.
const FIELD_BITS: [u32; 14] = [3, 5, 7, 9, 12, 16, 30, 30, 40, 40, 40, 48, 48, 48];

/// Train, shrink, save and reopen a table much larger than its memory, on a made-up click log
#[derive(clap::Args)]
#[command(after_help = "Example: emberkv demo")]
pub(super) struct Demo {
    /// A new directory in which to keep the logs, store and saves [default: a temporary one]
    dir: Option<PathBuf>,
}

#[derive(Serialize)]
struct Day {
    day: u32,
    train: Trained,
    compact: Report,
}

#[derive(Serialize)]
struct Summary {
    memory: usize,
    days: Vec<Day>,
    rows: u64,
    seconds: f64,
}

impl Demo {
    pub fn run(self, context: &Context) -> Result<()> {
        let (start, temporary) = (Instant::now(), tempfile::tempdir().at(&std::env::temp_dir())?);
        let dir = self.dir.as_deref().unwrap_or(temporary.path());
        if dir.exists() && !dir.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
            return Err(Error::bad_input(format!(
                "{} is in use; name a new or empty directory",
                dir.display()
            )));
        }
        let (options, path) =
            (context.options.clone().memory_if_unset(MEMORY), dir.join("model.ember"));
        let store = options.open(&path)?;
        let memory = store.stats()?.memory_budget;
        // Every row gets an embedding, and one that is not clicked lasts until it is three days old.
        let accessor = Ctr::default()
            .with("embedx_dim", 16)?
            .with("embedx_threshold", 0)?
            .with("delete_threshold", 0.095)?
            .with("shard_num", 16)?;
        let table = store.row_table("clicks", accessor)?;
        let bar = context
            .output
            .progress("Training".to_owned(), Some(u64::from(DAYS) * EXAMPLES_PER_DAY as u64));
        let days = (1..=DAYS).map(|day| {
            let before = bar.position();
            live_a_day(&table, day, dir, &|done| advance(&bar)(before + done))
        });
        let days: Vec<_> = days.collect::<Result<_>>()?;
        drop(bar);
        store.close()?;

        let store = options.open(&path)?;
        let rows = store
            .row_table("clicks", Ctr::default())?
            .scan()?
            .try_fold(0, |rows, row| row.map(|_| rows + 1))?;
        store.close()?;
        let summary = Summary { memory, days, rows, seconds: start.elapsed().as_secs_f64() };
        context.output.summary(&summary, || summary.text(self.dir.as_deref()))
    }
}

fn live_a_day(
    table: &RowTable<Ctr>,
    day: u32,
    dir: &Path,
    progress: &dyn Fn(u64) -> Result<()>,
) -> Result<Day> {
    let log = dir.join(format!("day{day}.tsv"));
    write_log(&log, day).at(&log)?;
    table.set_day(day)?;
    let logs = Logs::check(&[log], &ColumnChoices::default(), dir, &|_| Ok(()))?;
    let train = logs.train(table, &Training { batch: 256, ..Training::default() }, progress)?;
    let kind = if day == 1 { Save::Base } else { Save::Delta };
    let compact = table.compact(Pass::new().shrink().save(kind, dir.join("saves/{n}")))?;
    Ok(Day { day, train, compact })
}

/// Values follow a power law, and each has a hidden effect on the chance of a click.
fn write_log(path: &Path, day: u32) -> io::Result<()> {
    let (mut out, mut random) =
        (BufWriter::new(File::create(path)?), fastrand::Rng::with_seed(day.into()));
    for _ in 0..EXAMPLES_PER_DAY {
        let values = FIELD_BITS.map(|bits| (random.f64() * f64::from(bits)).exp2() as u64);
        let effect =
            |(field, value): (u64, u64)| fastrand::Rng::with_seed(value << 4 | field).f64() - 0.5;
        let logit = 1.5 * (0..).zip(values).map(effect).sum::<f64>() - 1.5;
        write!(out, "{}", u8::from(random.f64() * (1.0 + (-logit).exp()) < 1.0))?;
        values.iter().try_for_each(|value| write!(out, "\t{value:x}"))?;
        writeln!(out)?;
    }
    out.flush()
}

impl Summary {
    fn text(&self, dir: Option<&Path>) -> String {
        let rows = self.days.iter().map(|Day { day, train, compact }| {
            let [examples, kept, dropped, saved] =
                [train.examples, compact.kept, compact.dropped, compact.saved].map(count);
            [
                day.to_string(),
                examples,
                optional(train.auc),
                kept,
                dropped,
                saved,
                size(compact.bytes_after),
            ]
        });
        let files = match dir {
            Some(dir) => format!("The logs, store and saves are in {}.", dir.display()),
            None => "Give the demo a directory to keep its logs, store and saves.".to_owned(),
        };
        format!(
            "Trained on {DAYS} days of made-up clicks in {} of memory. Each night a pass dropped\n\
             stale rows and saved the ones worth serving: a base first, then deltas.\n\n{}\n\n\
             Reopened the store and read back {} rows. All of it took {:.1} s.\n{files}",
            size(self.memory as u64),
            grid(["Day", "Examples", "AUC", "Rows kept", "Dropped", "Saved", "On disk"], rows),
            count(self.rows),
            self.seconds,
        )
    }
}
