//! The command that runs passes.

use std::path::PathBuf;

use serde::Serialize;

use super::Context;
use super::args::{Day, Steps};
use super::output::{count, grid, size};
use crate::pass::{Plan, Watch};
use crate::store::Request;
use crate::{Pass, Report, Result};

/// Shrink and save tables, or just reclaim their space; a store that is open has its owner do it
#[derive(clap::Args)]
#[command(after_help = super::args::literally("Example: emberkv compact model.ember --shrink --save delta --to 'out/{n}'"))]
pub(super) struct Compact {
    /// The directory of a store or a shared cache
    store: PathBuf,
    /// The table [default: all of them]
    table: Option<String>,
    #[command(flatten)]
    day: Day,
    #[command(flatten)]
    steps: Steps,
    /// Give a cache this disk budget first, such as 5GiB
    #[arg(long, value_name = "SIZE", conflicts_with = "dry_run")]
    disk: Option<bytesize::ByteSize>,
    /// Report what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Stop the pass that the store's owner is running instead
    #[arg(long, conflicts_with_all = ["Steps", "day", "disk", "dry_run"])]
    cancel: bool,
}

#[derive(Serialize)]
struct Summary {
    #[serde(flatten)]
    total: Report,
    dry_run: bool,
    tables: Vec<TableReport>,
}

#[derive(Serialize)]
struct TableReport {
    table: String,
    #[serde(flatten)]
    report: Report,
}

impl Compact {
    pub fn run(self, context: &Context) -> Result<()> {
        let (table, disk, dry_run) = (self.table, self.disk.map(|size| size.0), self.dry_run);
        if self.cancel {
            let names: Vec<String> =
                context.ask(&self.store, Request::Cancel { table }, "Cancelling")?;
            let text = || match names.is_empty() {
                true => "No pass is under way.".to_owned(),
                false => format!("Cancelled the pass over {}.", names.join(", ")),
            };
            return context.output.summary(&serde_json::json!({"cancelled": names}), text);
        }
        let plan = Plan {
            day: self.day.day.map(|day| (day, self.day.force)),
            dry_run,
            ..self.steps.plan()?
        };
        let reports: Vec<(String, _)> = match context.shared_cache(&self.store)? {
            Some(cache) => vec![(
                "cache".to_owned(),
                cache.compact_within(disk, Pass::of(plan, Watch::default()))?,
            )],
            None => {
                context.ask(&self.store, Request::Compact { table, plan, disk }, "Compacting")?
            }
        };
        let mut summary = Summary { total: Report::default(), dry_run, tables: Vec::new() };
        reports.into_iter().for_each(|(table, report)| summary.add(&table, report));
        context.output.summary(&summary, || summary.text())
    }
}

impl Summary {
    fn add(&mut self, table: &str, report: Report) {
        self.total.kept += report.kept;
        self.total.dropped += report.dropped;
        self.total.saved += report.saved;
        self.total.bytes_before += report.bytes_before;
        self.total.bytes_after += report.bytes_after;
        self.total.saved_to = report.saved_to.clone().filter(|_| self.tables.is_empty());
        self.tables.push(TableReport { table: table.to_owned(), report });
    }

    fn text(&self) -> String {
        let rows = self.tables.iter().map(|TableReport { table, report }| {
            let [kept, dropped, saved] = [report.kept, report.dropped, report.saved].map(count);
            [
                table.clone(),
                kept,
                dropped,
                saved,
                size(report.bytes_before),
                size(report.bytes_after),
            ]
        });
        let mut lines =
            vec![grid(["Table", "Kept", "Dropped", "Saved", "Disk before", "Disk after"], rows)];
        if self.dry_run {
            lines.push("This was a dry run; nothing has changed.".to_owned());
        } else {
            let targets = self.tables.iter().filter_map(|table| table.report.saved_to.as_ref());
            lines.extend(targets.map(|target| format!("Saved to {}.", target.display())));
        }
        lines.join("\n")
    }
}
