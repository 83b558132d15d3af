//! The commands for what a store does in the background, and for the disks that it does it on.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;

use super::Context;
use super::args::{Steps, TableName};
use super::output::{grid, printable, size};
use crate::store::Request;
use crate::{PassPolicy, Result, StoredPolicy};

/// Store a pass for the store's owner to run in the background, or list a table's policies
#[derive(clap::Args)]
#[command(
    after_help = super::args::literally("Example: emberkv policy model.ember clicks daily --every 1d --shrink --save base --to 'out/{n}' --keep 7"),
    group = clap::ArgGroup::new("change").args(["every", "delete"]).requires("name"),
    mut_group("Steps", |group| group.requires("every").conflicts_with("delete"))
)]
pub(super) struct Policy {
    #[command(flatten)]
    table: TableName,
    /// The policy's name [default: list the policies]
    #[arg(requires = "change")]
    name: Option<String>,
    /// How often, such as 10m, 6h or 1d
    #[arg(long, value_name = "TIME", value_parser = interval)]
    every: Option<Duration>,
    #[command(flatten)]
    steps: Steps,
    /// Delete its saves but for the last N; with a base go its deltas
    #[arg(long, value_name = "N", requires = "every")]
    keep: Option<usize>,
    /// Have each pass set the table's day to today's, in UTC
    #[arg(long, requires = "every")]
    set_day: bool,
    /// Remove the policy instead
    #[arg(long)]
    delete: bool,
}

fn interval(text: &str) -> Result<Duration, String> {
    let day = jiff::SpanRelativeTo::days_are_24_hours();
    let span = text.parse::<jiff::Span>().and_then(|span| span.to_duration(day)?.try_into());
    span.map_err(|_| "expected a time such as 10m, 6h or 1d".to_owned())
}

impl Policy {
    pub fn run(self, context: &Context) -> Result<()> {
        let (plan, keep, set_day) = (self.steps.plan()?, self.keep, self.set_day);
        let policy = self.every.map(|every| PassPolicy {
            every_seconds: every.as_secs_f64(),
            keep,
            set_day,
            plan,
        });
        let request = Request::Policy {
            table: self.table.table,
            change: self.name.map(|name| (name, policy)),
        };
        let policies: BTreeMap<_, _> = context.ask(&self.table.store, request, "Waiting")?;
        context.output.summary(&json!({"policies": policies}), || describe(&policies))
    }
}

pub(super) fn describe(policies: &BTreeMap<String, StoredPolicy>) -> String {
    if policies.is_empty() {
        return "There are no policies.".to_owned();
    }
    let rows = policies.iter().map(|(name, StoredPolicy { policy, .. })| {
        let save =
            policy.plan.save.as_ref().map(|(kind, to)| format!("{kind} to {}", to.display()));
        let every =
            jiff::SignedDuration::try_from_secs_f64(policy.every_seconds).unwrap_or_default();
        [
            name.clone(),
            format!("{every:#}"),
            if policy.plan.shrink { "yes" } else { "no" }.to_owned(),
            printable(&save.unwrap_or("-".to_owned())),
            policy.keep.map_or("all".to_owned(), |keep| keep.to_string()),
        ]
    });
    let errors = policies.iter().filter_map(|(name, stored)| {
        Some(format!("\n`{name}` did not run: {}", printable(stored.last_error.as_ref()?)))
    });
    grid(["Policy", "Every", "Shrink", "Save", "Keep"], rows) + &String::from_iter(errors)
}

/// Move a store's files off one of its data directories, and give that up
#[derive(clap::Args)]
#[command(after_help = "Example: emberkv drain model.ember /mnt/old/model")]
pub(super) struct Drain {
    /// The store's directory
    store: PathBuf,
    /// A directory that was added with --data-dir
    dir: PathBuf,
}

impl Drain {
    pub fn run(self, context: &Context) -> Result<()> {
        let moved = context.options.drain(&self.store, &self.dir)?;
        context.output.summary(&json!({"moved_bytes": moved}), || {
            format!("Moved {} off {}.", size(moved), self.dir.display())
        })
    }
}
