//! The list of commands, and the arguments that several of them share.

use std::path::PathBuf;

use bytesize::ByteSize;
use emberkv_api::AtPath;
use jiff::civil::{Date, date};
use serde_json::{Map, Value};

use super::{compact, keys, policy, rescue, stats, tables, tags, transfer};
use crate::pass::Plan;
use crate::{Error, Options, Result, Store, StoreOptions};

/// An embedded, tiered key-value store for embedding tables larger than RAM.
#[derive(clap::Parser)]
#[command(
    version,
    after_help = "Exit status: 0 done, 1 failed or not found, 2 bad input, 3 damage found."
)]
pub(super) struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
}

#[derive(clap::Subcommand)]
pub(super) enum Command {
    #[cfg(feature = "ctr")]
    Demo(super::demo::Demo),
    Create(tables::Create),
    Alter(tables::Alter),
    #[cfg(feature = "ctr")]
    Train(super::train::Train),
    Put(keys::Put),
    Get(keys::Get),
    Scan(keys::Scan),
    Delete(keys::Delete),
    Drop(tables::Drop),
    Compact(compact::Compact),
    Policy(policy::Policy),
    Drain(policy::Drain),
    Import(transfer::Import),
    Export(transfer::Export),
    Check(rescue::Check),
    Repair(rescue::Repair),
    Snapshot(rescue::Snapshot),
    Tag(tags::Tag),
    Restore(tags::Restore),
    Stats(stats::Stats),
    #[cfg(feature = "matrix")]
    Convert(super::convert::Convert),
    #[cfg(feature = "frame")]
    Frame(super::frames::Frames),
    Lineage(super::lineage::Lineage),
    /// Print the script that completes commands in a shell
    #[command(
        after_help = "Example: emberkv completions bash > ~/.local/share/bash-completion/completions/emberkv"
    )]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub(super) struct Common {
    /// The memory budget, such as 512MiB [default: a quarter of what the process may use]
    #[arg(long, global = true, value_name = "SIZE")]
    memory: Option<ByteSize>,
    /// The most threads on one batch or pass; a small budget allows fewer [default: one for each core]
    #[arg(long, global = true, value_name = "N")]
    threads: Option<usize>,
    /// What leaves memory first: cost, lru or dag-height
    #[arg(long, global = true, default_value = "cost")]
    policy: crate::Policy,
    /// Add a directory on another disk to the store, or name the new place of one; may be repeated
    #[arg(long, global = true, value_name = "DIR")]
    data_dir: Vec<PathBuf>,
    /// Read the store as it was at this tag, even while another process has it open
    #[arg(long, global = true, value_name = "NAME")]
    tag: Option<String>,
    /// Print no progress and no summary
    #[arg(long, global = true)]
    pub quiet: bool,
    /// Print one JSON object, or one a line for rows
    #[arg(long, global = true)]
    pub json: bool,
}

impl Common {
    pub fn store_options(&self) -> StoreOptions {
        let options = self.threads.into_iter().fold(
            Store::options().policy(self.policy).data_dirs(&self.data_dir).run_policies(false),
            StoreOptions::threads,
        );
        let options = self.tag.iter().fold(options, StoreOptions::tag);
        self.memory
            .map(|size| size.as_u64() as usize)
            .into_iter()
            .fold(options, StoreOptions::memory)
    }
}

#[derive(clap::Args)]
pub(super) struct TableName {
    /// The store's directory
    pub store: PathBuf,
    /// The table's name
    pub table: String,
}

#[derive(clap::Args)]
pub(super) struct Settings {
    /// A TOML or JSON file of the accessor's options
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// One option, such as embedx_dim=16 or embed_sgd.rule=adam
    #[arg(long, value_name = "KEY=VALUE", num_args = 1, value_parser = setting)]
    set: Vec<(String, Value)>,
}

impl Settings {
    pub fn options(&self) -> Result<Options> {
        let mut options = Options::new();
        if let Some(path) = &self.config {
            let bytes = std::fs::read(path).at(path)?;
            let text = String::from_utf8_lossy(&bytes);
            let text = text.trim_start_matches('\u{feff}');
            let fields: Result<Map<String, Value>, String> =
                match text.trim_start().starts_with('{') {
                    true => serde_json::from_str(text).map_err(|cause| cause.to_string()),
                    false => toml::from_str(text).map_err(|cause| cause.to_string()),
                };
            let refuse = |cause: String| {
                Error::bad_input(format!("{}: {}", path.display(), cause.trim_end()))
            };
            options = Options::of(&fields.map_err(refuse)?);
        }
        Ok(self
            .set
            .iter()
            .fold(options, |options, (name, value)| options.with(name, value.clone())))
    }
}

/// A value is JSON if it can be, and else a string.
fn setting(text: &str) -> Result<(String, Value), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    let parsed =
        serde_json::from_str(value).ok().or_else(|| value.parse::<f64>().ok().map(Value::from));
    Ok((name.trim().to_owned(), parsed.unwrap_or_else(|| value.trim().into())))
}

#[derive(clap::Args)]
pub(super) struct Files {
    /// For a CTR table: paddle, downpour, downpour-day, parquet or safetensors [default: as the
    /// extension says, else paddle]
    #[arg(long, value_name = "F")]
    pub format: Option<String>,
    /// For parquet and safetensors: f32, fp16 or int8 [default: f32]
    #[arg(long, value_name = "P")]
    pub precision: Option<String>,
    /// Lay the files out for so many servers
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub servers: u32,
}

/// clap takes `{n}` for a line break, unless an empty change of style is inside it.
pub(super) fn literally(help: &str) -> String {
    help.replace("{n}", "{\x1b[0mn}")
}

/// What a pass does.
#[derive(clap::Args)]
#[group(args = ["shrink", "save", "rate"])]
pub(super) struct Steps {
    /// Drop the rows that have gone stale
    #[arg(long)]
    shrink: bool,
    /// For a CTR table: checkpoint, delta, base, day-end, hot or changes
    #[arg(long, value_name = "KIND", requires = "to")]
    save: Option<String>,
    #[arg(long, value_name = "DIR", requires = "save")]
    #[arg(help = literally("Where to save; {n} is the save's number, and several tables go to DIR/<table>/"))]
    to: Option<PathBuf>,
    #[command(flatten)]
    files: Files,
    /// Read no more than this each second, such as 100MiB
    #[arg(long, value_name = "SIZE")]
    rate: Option<ByteSize>,
}

impl Steps {
    pub fn plan(self) -> Result<Plan<String>> {
        let Self { shrink, save, to, files: Files { format, precision, servers }, rate } = self;
        let mut plan =
            Plan { shrink, save: save.zip(to), rate: rate.map(|size| size.0), ..Plan::default() };
        let usual = plan.output.clone();
        (plan.output.format, plan.output.precision, plan.output.servers) =
            (format, precision, servers);
        if plan.save.is_none() && plan.output != usual {
            return Err(Error::bad_input("--format, --precision and --servers need a --save"));
        }
        Ok(plan)
    }
}

#[derive(clap::Args)]
pub(super) struct Day {
    /// Set the table's day first: a date such as 2027-01-04, or the days since 1970
    #[arg(long, value_parser = day)]
    pub day: Option<u32>,
    /// Set the day even if that expires every row
    #[arg(long, requires = "day")]
    pub force: bool,
}

fn day(text: &str) -> Result<u32, &'static str> {
    let from_date =
        || u32::try_from((text.parse::<Date>().ok()? - date(1970, 1, 1)).get_days()).ok();
    let number = text.parse().ok().filter(|&day| day <= emberkv_api::Clock::LAST_DAY);
    number.or_else(from_date).ok_or("expected a date such as 2027-01-04, or the days since 1970")
}
