//! The command that describes a store.

use std::collections::BTreeMap;
use std::path::PathBuf;

use emberkv_api::{AtPath, Bin};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::output::{count, grid, optional, printable, size};
use super::{Context, page};
use crate::store::Request;
use crate::{DiskStats, Result, TableStats};

const BAR_WIDTH: u64 = 30;

/// Describe a store's tables and their rows; with --json, their options too
#[derive(clap::Args)]
#[command(after_help = "Example: emberkv stats model.ember --html model.html")]
pub(super) struct Stats {
    /// The directory of a store or a shared cache
    store: PathBuf,
    /// Leave out what takes a read of every row
    #[arg(long)]
    brief: bool,
    /// Also write a page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

pub(super) struct Summary {
    /// Without its tables.
    pub stats: crate::Stats,
    pub tags: Vec<String>,
    pub tables: Vec<Table>,
}

#[derive(Serialize)]
pub(super) struct Table {
    #[serde(flatten)]
    pub stats: TableStats,
    #[serde(flatten)]
    pub survey: Option<Survey>,
}

/// An accessor's survey, as it comes from the store's owner.
#[derive(Serialize, Deserialize)]
pub(super) struct Survey {
    #[serde(flatten)]
    pub counts: BTreeMap<String, u64>,
    pub histograms: BTreeMap<String, Vec<Bin>>,
}

impl Stats {
    pub fn run(self, context: &Context) -> Result<()> {
        if let Some(cache) = context.shared_cache(&self.store)? {
            let (entries, budget) = (cache.list()?, cache.stats()?.disk_budget);
            let (len, bytes) =
                (entries.len() as u64, entries.iter().map(|entry| entry.bytes).sum());
            let seconds: f64 =
                entries.iter().fold(0.0, |sum, entry| sum + entry.cost.as_secs_f64());
            let fields = json!({"entries": len, "disk_bytes": bytes, "disk_budget": budget, "compute_seconds": seconds});
            let text = || {
                format!(
                    "{} entries in {} of {}, which took {seconds:.1} s to compute.",
                    count(len),
                    size(bytes),
                    size(budget)
                )
            };
            self.write_page(|title| page::of_cache(title, &text()))?;
            return context.output.summary(&fields, text);
        }
        let request = Request::Stats { brief: self.brief };
        let (mut stats, surveys, tags): (crate::Stats, Vec<_>, _) =
            context.ask(&self.store, request, "Reading")?;
        let tables = stats
            .tables
            .drain(..)
            .zip(surveys)
            .map(|(stats, survey)| Table { stats, survey })
            .collect();
        let (mut fields, summary) = (json!(stats), Summary { stats, tags, tables });
        (fields["tables"], fields["tags"]) = (json!(summary.tables), json!(summary.tags));
        self.write_page(|title| page::of_store(title, &summary))?;
        context.output.summary(&fields, || summary.text())
    }

    fn write_page(&self, page: impl FnOnce(&str) -> String) -> Result<()> {
        self.html.as_ref().map_or(Ok(()), |file| {
            std::fs::write(file, page(&self.store.to_string_lossy())).at(file)
        })
    }
}

impl Summary {
    fn text(&self) -> String {
        let rows = self.tables.iter().map(|Table { stats, .. }| {
            let [rows, runs, saves] = [stats.rows, stats.runs, stats.saves].map(count);
            let (day, mark) = (optional(stats.day), optional(stats.mark));
            [
                stats.name.clone(),
                stats.accessor.clone(),
                rows,
                size(stats.disk_bytes),
                runs,
                day,
                mark,
                saves,
            ]
        });
        let mut parts =
            vec![grid(["Table", "Accessor", "Rows", "Disk", "Runs", "Day", "Mark", "Saves"], rows)];
        for Table { stats, survey } in self.tables.iter().filter(|table| table.stats.rows > 0) {
            let Some(survey) = survey.as_ref().filter(|survey| !survey.counts.is_empty()) else {
                continue;
            };
            let counts =
                survey.counts.iter().map(|(name, &rows)| [name.replace('_', " "), count(rows)]);
            parts.push(grid([&stats.name, "Rows"], counts));
            parts.extend(survey.histograms.iter().map(|(name, bins)| histogram(name, bins)));
        }
        for stats in self.tables.iter().map(|table| &table.stats) {
            parts.extend(
                (!stats.policies.is_empty()).then(|| super::policy::describe(&stats.policies)),
            );
            parts.extend(
                stats.is_in_pass.then(|| format!("A pass over `{}` is under way.", stats.name)),
            );
        }
        if self.stats.disks.len() > 1 {
            let row = |disk: &DiskStats| {
                [printable(&disk.path), size(disk.disk_bytes), size(disk.free_bytes)]
            };
            parts.push(grid(["Directory", "Holds", "Free"], self.stats.disks.iter().map(row)));
        }
        if !self.tags.is_empty() {
            parts.push(format!("Tags: {}", self.tags.join(", ")));
        }
        parts.join("\n\n")
    }
}

fn histogram(name: &str, bins: &[Bin]) -> String {
    let most = bins.iter().map(|bin| bin.rows).max().unwrap_or(0).max(1);
    let rows = bins.iter().map(|bin| {
        let bar = "█".repeat((bin.rows * BAR_WIDTH).div_ceil(most) as usize);
        [format!("from {}", bin.from), count(bin.rows), format!("{bar:<0$}", BAR_WIDTH as usize)]
    });
    grid([name, "Rows", ""], rows)
}
