//! The commands that move a table's rows in from files, and out to them.

use std::path::PathBuf;
use std::time::Duration;

use emberkv_api::AtPath;

use super::Context;
use super::args::{Day, Files, Settings, TableName};
use super::output::{count, follow};
use crate::store::check_name;
use crate::{Options, Result};

/// Load rows from files, making the store and table if need be
#[derive(clap::Args)]
#[command(
    after_help = "Example: emberkv import model.ember clicks checkpoint/ --format paddle --set embedx_dim=16"
)]
pub(super) struct Import {
    #[command(flatten)]
    name: TableName,
    /// A file or directory
    path: PathBuf,
    /// jsonl, or for a CTR table paddle, downpour, downpour-day, parquet or safetensors [default: as the
    /// manifest or extension says, else paddle]
    #[arg(long, value_name = "F")]
    format: Option<String>,
    #[command(flatten)]
    day: Day,
    /// Leave out and count the rows that have a non-finite value
    #[arg(long)]
    skip_non_finite: bool,
    /// The accessor of a new table [default: as the manifest says, else bytes for jsonl, else ctr]
    #[arg(long, value_name = "NAME")]
    accessor: Option<String>,
    #[command(flatten)]
    settings: Settings,
}

impl Import {
    pub fn run(self, context: &Context) -> Result<()> {
        let (name, chosen) = (&self.name.table, self.settings.options()?);
        check_name("table", name)?;
        self.path.metadata().at(&self.path)?;
        let is_jsonl = self
            .format
            .as_deref()
            .map_or(self.path.to_string_lossy().contains(".jsonl"), |format| format == "jsonl");
        let usual = if is_jsonl { "bytes" } else { "ctr" };
        let (accessor, saved) =
            crate::pass::saved_accessor(&self.path)?.unwrap_or((usual.to_owned(), Options::new()));
        let store = context.options.clone().commit_every(Duration::MAX).open(&self.name.store)?;
        let bar = context.output.progress("Importing".to_owned(), Some(1));
        let progress = follow(&bar);
        let mut import =
            self.format.iter().fold(crate::Import::new(&self.path), crate::Import::format);
        if let Some(day) = self.day.day {
            import = if self.day.force { import.force_day(day) } else { import.day(day) };
        }
        import = if self.skip_non_finite { import.skip_non_finite() } else { import };

        // If the import fails, neither a new table nor new options are committed.
        let report = store.shared().all_or_poison(|| {
            if store.shared().table(name).is_err() {
                let accessor = self.accessor.as_ref().unwrap_or(&accessor);
                context.registry.prepare(accessor, &saved.overlaid(&chosen))?(&store, name)?;
            }
            let table = context.registry.open(&store, name)?;
            table.alter(&chosen)?;
            table.import_from(import.progress(&progress))
        })?;
        bar.finish_and_clear();
        store.close()?;
        context.output.summary(&report, || {
            let notes = [(report.deleted, "Deleted"), (report.skipped, "Skipped")]
                .into_iter()
                .filter(|note| note.0 > 0);
            let notes: String =
                notes.map(|(rows, verb)| format!(" {verb} {}.", count(rows))).collect();
            format!(
                "Imported {} rows.{notes} The table has {}.",
                count(report.imported),
                count(report.rows)
            )
        })
    }
}

/// Write every row to files, and change nothing
#[derive(clap::Args)]
#[command(after_help = "Example: emberkv export model.ember clicks rows.parquet --precision fp16")]
pub(super) struct Export {
    #[command(flatten)]
    name: TableName,
    /// A directory, or a file that ends in .parquet, .safetensors or .jsonl
    path: PathBuf,
    #[command(flatten)]
    files: Files,
}

impl Export {
    pub fn run(self, context: &Context) -> Result<()> {
        let store = context.open(&self.name.store)?;
        let bar = context.output.progress("Exporting".to_owned(), Some(1));
        let progress = follow(&bar);
        let export = crate::Export::new(self.path).servers(self.files.servers).progress(&progress);
        let export = self.files.format.iter().fold(export, crate::Export::format);
        let export = self.files.precision.iter().fold(export, crate::Export::precision);
        let report = context.registry.open(&store, &self.name.table)?.export_to(export)?;
        bar.finish_and_clear();
        store.close()?;
        let text =
            || format!("Exported {} rows to {}.", count(report.exported), report.to.display());
        context.output.summary(&report, text)
    }
}
