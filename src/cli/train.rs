//! The command that trains the built-in click model.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use emberkv_api::{AtPath, Configured};

use super::Context;
use super::args::{Day, Settings, TableName};
use super::output::{advance, count, optional};
use crate::store::check_name;
use crate::train::{ColumnChoices, Logs, Trained, Training};
use crate::{Ctr, Error, Result};

/// Train a factorisation machine on click logs; the same command resumes an interrupted run
#[derive(clap::Args)]
#[command(
    after_help = "A column is a name from the header, a number from 1, or a range such as 2-14.\n\n\
                        Example: emberkv train model.ember clicks day1.tsv.gz --holdout 0.2"
)]
pub(super) struct Train {
    #[command(flatten)]
    name: TableName,
    /// Logs with tabs or commas: plain, gzip or zstd, or - for standard input
    #[arg(value_name = "LOG", default_value = "-")]
    logs: Vec<PathBuf>,
    /// Score this share of the examples, from the end, without training on them
    #[arg(long, value_name = "FRACTION", default_value_t = 0.0, allow_negative_numbers = true)]
    holdout: f64,
    #[command(flatten)]
    day: Day,
    /// The label [default: the column named label or click, else the first]
    #[arg(long, value_name = "COLUMN")]
    label: Option<String>,
    /// The columns to bucket as counts, or none [default: I1, I2 …, or Criteo's thirteen]
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    counts: Option<Vec<String>>,
    /// The columns to leave out, or none [default: id]
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    ignore: Option<Vec<String>>,
    /// Examples in a batch
    #[arg(long, value_name = "N", default_value_t = Training::default().batch)]
    batch: usize,
    /// Train from the start even if the last run was on the same logs
    #[arg(long)]
    again: bool,
    /// The time between commits, which is the most that a kill can lose
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    commit_every: Duration,
    #[command(flatten)]
    settings: Settings,
}

fn seconds(text: &str) -> Result<Duration, Box<dyn std::error::Error + Send + Sync>> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

impl Train {
    pub fn run(self, context: &Context) -> Result<()> {
        let how = Training { holdout: self.holdout, batch: self.batch, again: self.again };
        let accessor = Ctr::from_options(&self.settings.options()?)?;
        let options = context.options.clone().commit_every(self.commit_every).run_policies(true);
        if self.logs.iter().any(|log| log.as_os_str() == "-") && std::io::stdin().is_terminal() {
            return Err(Error::bad_input("name a log, or pipe one in"));
        }
        how.check()?;
        check_name("table", &self.name.table)?;
        options.check_arguments(&self.name.store)?;

        let mut columns = ColumnChoices::default();
        (columns.label, columns.counts, columns.ignored) = (self.label, self.counts, self.ignore);
        let path = std::path::absolute(&self.name.store).at(&self.name.store)?;
        let scratch = path.ancestors().find(|dir| dir.is_dir()).unwrap_or(&path);
        let bar = context.output.progress("Checking examples:".to_owned(), None);
        let logs = Logs::check(&self.logs, &columns, scratch, &advance(&bar))?;
        drop(bar);

        let store = options.open(&self.name.store)?;
        let trained = store.row_table(&self.name.table, accessor).and_then(|table| {
            if let Some(day) = self.day.day {
                if self.day.force { table.force_day(day) } else { table.set_day(day) }?;
            }
            let bar = context.output.progress("Training".to_owned(), Some(logs.examples()));
            logs.train(&table, &how, &advance(&bar))
        });
        // A run that is refused leaves the table's options and day as they were.
        let trained = store.shared().all_or_poison(|| trained)?;
        store.close()?;
        context.output.summary(&trained, || describe(&trained))
    }
}

fn describe(trained: &Trained) -> String {
    let (examples, rows) = (count(trained.examples), count(trained.rows));
    let done = match (trained.skipped, trained.examples) {
        (0, _) => format!("Trained on {examples} examples."),
        (_, 0) => {
            "The table's last run trained on these logs already; --again repeats it.".to_owned()
        }
        (skipped, _) => {
            format!("Resumed after {} examples, and trained on {examples} more.", count(skipped))
        }
    };
    let scored = match trained.held_out {
        0 if trained.examples == 0 => return format!("{done} It has {rows} rows."),
        0 => "each example before training on it".to_owned(),
        held_out => format!("the {} held out", count(held_out)),
    };
    let (auc, loss) = (optional(trained.auc), optional(trained.log_loss));
    format!("{done} The table has {rows} rows.\nAUC {auc} and log loss {loss} on {scored}.")
}
