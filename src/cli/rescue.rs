//! The commands that check, repair and copy a store.

use std::path::PathBuf;

use serde_json::json;

use super::Context;
use super::output::{count, size};
use crate::store::{Request, directory, mailbox};
use crate::{Damage, Error, Loss, Result};

/// Read all of a store and name each damaged file; nothing is changed
#[derive(clap::Args)]
#[command(after_help = "Example: emberkv check model.ember")]
pub(super) struct Check {
    /// The store's directory
    store: PathBuf,
}

fn describe(Damage { file, table, tag, held, cause }: &Damage) -> String {
    let owners = [("table", table), ("tag", tag)]
        .map(|(kind, name)| name.as_ref().map(|name| format!(", in {kind} `{name}`")));
    format!(
        "{}: {cause}. It held {held}{}.",
        file.display(),
        String::from_iter(owners.into_iter().flatten())
    )
}

impl Check {
    pub fn run(self, context: &Context) -> Result<()> {
        let checked = context.options.check(&self.store)?;
        context.output.summary(&checked, || {
            let total = format!("Read {} files, of {}.", count(checked.files), size(checked.bytes));
            Vec::from_iter(checked.damage.iter().map(describe).chain([total])).join("\n")
        })?;
        match checked.damage.len() {
            0 => Ok(()),
            files => Err(Error::corrupt(
                &self.store,
                format!("{files} of its files failed; `emberkv repair` saves the rest"),
            )),
        }
    }
}

/// Rebuild a damaged store in a new directory, and report what was lost
#[derive(clap::Args)]
#[command(after_help = "Example: emberkv repair model.ember --to rebuilt.ember")]
pub(super) struct Repair {
    /// The store's directory, which is not changed
    store: PathBuf,
    /// A new or empty directory
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
}

fn escaped(key: &[u8]) -> String {
    key.escape_ascii().to_string()
}

fn lines_of(Loss { table, kept, lost_rows, lost_keys, lost_ranges }: &Loss) -> Vec<String> {
    let rows = lost_rows.map_or(String::new(), |rows| format!(" and lost {}", count(rows)));
    let keys = lost_keys.iter().map(|key| format!("  It lost the value of \"{}\".", escaped(key)));
    let ranges = lost_ranges.iter().map(|(start, end)| {
        let end =
            end.as_ref().map_or("the end".to_owned(), |end| format!("before \"{}\"", escaped(end)));
        format!("  It may have lost keys from \"{}\" to {end}.", escaped(start))
    });
    [format!("Table `{table}` kept {}{rows}.", count(*kept))]
        .into_iter()
        .chain(keys)
        .chain(ranges)
        .collect()
}

impl Repair {
    pub fn run(self, context: &Context) -> Result<()> {
        let report = context.options.repair(&self.store, &self.to)?;
        let mut fields = json!(report);
        for (fields, loss) in
            fields["losses"].as_array_mut().into_iter().flatten().zip(&report.losses)
        {
            fields["lost_keys"] = loss.lost_keys.iter().map(|key| escaped(key)).collect();
            fields["lost_ranges"] = loss
                .lost_ranges
                .iter()
                .map(|(start, end)| json!([escaped(start), end.as_deref().map(escaped)]))
                .collect();
        }
        context.output.summary(&fields, || {
            let mut lines: Vec<_> = report
                .damage
                .iter()
                .map(describe)
                .chain(report.losses.iter().flat_map(lines_of))
                .collect();
            lines.extend(report.lost_tags.iter().map(|tag| format!("The tag `{tag}` is lost.")));
            lines.extend((!report.is_confirmed).then(|| {
                "Without the marker, only sled says which commit was the last.".to_owned()
            }));
            let is_whole =
                report.is_confirmed && report.losses.is_empty() && report.lost_tags.is_empty();
            lines.push(format!(
                "Rebuilt it in {}{}.",
                self.to.display(),
                if is_whole { ", with nothing lost" } else { "" }
            ));
            lines.join("\n")
        })
    }
}

/// Copy a store and its tags, even while it is open; hard links are used where possible
#[derive(clap::Args)]
#[command(after_help = "Example: emberkv snapshot model.ember backups/monday.ember")]
pub(super) struct Snapshot {
    /// The store's directory
    store: PathBuf,
    /// A new or empty directory
    dir: PathBuf,
}

impl Snapshot {
    pub fn run(self, context: &Context) -> Result<()> {
        // An owner commits first. With none that answers, the last commit is all that there is.
        let mut request = Request::Snapshot { to: self.dir.clone() };
        request.anchor()?;
        let is_open =
            directory::is_store(&self.store)? && directory::lock_untouched(&self.store).is_err();
        if !is_open
            || mailbox::ask(&self.store, &request, super::OWNER_PATIENCE.0, &|_, _| ())?.is_none()
        {
            context.options.snapshot(&self.store, &self.dir)?;
        }
        context.output.summary(&json!({"to": self.dir.to_string_lossy()}), || {
            format!("Copied it to {}.", self.dir.display())
        })
    }
}
