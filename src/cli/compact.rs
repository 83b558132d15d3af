//! The command that runs passes.

use std::path::PathBuf;

use serde::Serialize;

use super::Context;
use super::args::{Day, Files};
use super::output::{count, follow, grid, size};
use crate::api::{Checkpoint, SaveKind};
use crate::{Cache, Error, Pass, Report, Result};

/// Shrink and save tables, or just reclaim their space
#[derive(clap::Args)]
#[command(after_help = "Example: emberkv compact model.ember --shrink --save delta --to 'out/{n}'")]
pub(super) struct Compact {
    /// The directory of a store or a shared cache
    store: PathBuf,
    /// The table [default: all of them]
    table: Option<String>,
    #[command(flatten)]
    day: Day,
    /// Drop the rows that have gone stale
    #[arg(long)]
    shrink: bool,
    /// For a CTR table: checkpoint, delta, base, day-end, hot or changes
    #[arg(long, value_name = "KIND", requires = "to")]
    save: Option<String>,
    /// Where to save; {n} is the save's number, and several tables go to DIR/<table>/
    #[arg(long, value_name = "DIR", requires = "save")]
    to: Option<PathBuf>,
    #[command(flatten)]
    files: Files,
    /// Give a cache this disk budget first, such as 5GiB
    #[arg(long, value_name = "SIZE", conflicts_with = "dry_run")]
    disk: Option<bytesize::ByteSize>,
    /// Report what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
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
        let mut summary =
            Summary { total: Report::default(), dry_run: self.dry_run, tables: Vec::new() };
        if let Some(cache) = context.shared_cache(&self.store)? {
            summary.add("cache", self.over_cache(&cache, self.pass(None))?);
            return context.output.summary(&summary, || summary.text());
        }
        let store = context.open(&self.store)?;
        let names = match &self.table {
            Some(name) => vec![name.clone()],
            None => store.shared().all_tables().iter().map(|table| table.name.clone()).collect(),
        };
        let tables: Vec<_> =
            names.iter().map(|name| context.registry.open(&store, name)).collect::<Result<_>>()?;
        if self.save.is_none()
            && (self.files.format.is_some()
                || self.files.precision.is_some()
                || self.files.servers != 1)
        {
            return Err(Error::bad_input("--format, --precision and --servers need a --save"));
        }
        // Each table is a pass of its own, so a save that one of them lacks must stop the first.
        for ((name, table), kind) in names.iter().zip(&tables).zip(self.save.iter().cycle()) {
            table
                .check_save(kind)
                .map_err(|cause| Error::bad_input(format!("table `{name}`: {cause}")))?;
        }
        for (name, table) in names.iter().zip(tables) {
            let bar = context.output.progress(format!("Compacting {name}"), Some(1));
            let progress = follow(&bar);
            let pass = self.pass((names.len() > 1).then_some(name)).progress(&progress);
            let report = match super::cache_in(&store, name)? {
                Some(cache) => self.over_cache(&cache, pass),
                None => table.compact(pass),
            }?;
            summary.add(name, report);
        }
        store.close()?;
        context.output.summary(&summary, || summary.text())
    }

    fn over_cache(&self, cache: &Cache, pass: Pass<'_, &str>) -> Result<Report> {
        let pass = pass.try_map(Checkpoint::parse)?;
        self.disk.map(|size| cache.set_disk_budget(size.as_u64())).transpose()?;
        cache.compact(pass)
    }

    fn pass(&self, folder: Option<&String>) -> Pass<'_, &str> {
        let mut pass = Pass::new().servers(self.files.servers);
        if let Some(day) = self.day.day {
            pass = if self.day.force { pass.force_day(day) } else { pass.day(day) };
        }
        if let (Some(kind), Some(to)) = (&self.save, &self.to) {
            pass = pass.save(&**kind, folder.map_or(to.clone(), |folder| to.join(folder)));
        }
        pass = self.files.format.iter().fold(pass, Pass::format);
        pass = self.files.precision.iter().fold(pass, Pass::precision);
        pass = if self.shrink { pass.shrink() } else { pass };
        if self.dry_run { pass.dry_run() } else { pass }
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
