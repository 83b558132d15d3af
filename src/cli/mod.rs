//! The command line. A program with its own accessors gets all of it from [`run`].

mod any_table;
mod args;
#[cfg(feature = "matrix")]
mod block_tables;
mod compact;
#[cfg(feature = "matrix")]
mod convert;
#[cfg(feature = "ctr")]
mod demo;
#[cfg(feature = "matrix")]
mod files;
#[cfg(feature = "frame")]
mod frames;
mod keys;
mod lineage;
mod output;
mod page;
mod policy;
mod printer;
mod registry;
mod rescue;
mod stats;
mod tables;
mod tags;
#[cfg(feature = "ctr")]
mod train;
mod transfer;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use args::{Arguments, Command};
use clap::{CommandFactory, Parser};
use output::Output;
pub use registry::Registry;

use crate::api::{AtPath, Configured};
use crate::lineage::{CacheOptions, Entries, is_cache};
use crate::pass::Watch;
use crate::store::{Request, mailbox};
use crate::{Cache, Error, Result, Store, StoreOptions};

/// How long an owner has to take a request, before the store is tried again, and how often that is done.
const OWNER_PATIENCE: (Duration, usize) = (Duration::from_secs(2), 4);

/// What every command has at hand.
struct Context {
    registry: Registry,
    options: StoreOptions,
    output: Output,
}

impl Context {
    fn open(&self, path: &Path) -> Result<Store> {
        self.options.clone().create(false).open(path)
    }

    /// Serves `request` on the store at `path`, or has its owner do so.
    fn ask<T: serde::de::DeserializeOwned>(
        &self,
        path: &Path,
        mut request: Request,
        task: &str,
    ) -> Result<T> {
        let bar = self.output.progress(task.to_owned(), Some(1));
        let progress = output::follow(&bar);
        for _ in 0..OWNER_PATIENCE.1 {
            let answer = match self.open(path) {
                Err(Error::Locked(_)) if !self.options.names_data_dirs() => request
                    .anchor()
                    .and_then(|()| mailbox::ask(path, &request, OWNER_PATIENCE.0, &progress))?,
                store => {
                    let store = store?;
                    self.registry.introduce(&store)?;
                    let answer = request
                        .clone()
                        .serve(&store, Watch { progress: Some(&progress), ..Watch::default() })?;
                    store.close().map(|()| Some(answer))?
                }
            };
            if let Some(answer) = answer {
                return serde_json::from_value(answer).map_err(|cause| {
                    Error::Version(format!("the store's owner is of another release: {cause}"))
                });
            }
        }
        Err(Error::Locked(path.to_owned()))
    }

    /// The shared cache at `path`, if that is what is there.
    fn shared_cache(&self, path: &Path) -> Result<Option<Cache>> {
        is_cache(path).then(|| CacheOptions::from(self.options.clone()).open(path)).transpose()
    }
}

/// The table `name` as a cache, if that is what it is.
fn cache_in(store: &Store, name: &str) -> Result<Option<Cache>> {
    (store.shared().table(name)?.meta().accessor == Entries::NAME)
        .then(|| store.cache(name))
        .transpose()
}

/// Runs the command that the process was started with, and returns its exit status: 0 done,
/// 1 failed or not found, 2 bad input, 3 damage found.
pub fn run(registry: Registry) -> ExitCode {
    run_with(registry, std::env::args_os()).into()
}

/// The same for `arguments`, of which the first is the program's name.
pub fn run_with(registry: Registry, arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let Arguments { command, common } = Arguments::parse_from(arguments);
    let output = Output::new(common.json, common.quiet);
    let context = Context { registry, options: common.store_options(), output };
    let outcome = match command {
        #[cfg(feature = "ctr")]
        Command::Demo(demo) => demo.run(&context),
        Command::Create(create) => create.run(&context),
        Command::Alter(alter) => alter.run(&context),
        #[cfg(feature = "ctr")]
        Command::Train(train) => train.run(&context),
        Command::Put(put) => put.run(&context),
        Command::Get(get) => get.run(&context),
        Command::Scan(scan) => scan.run(&context),
        Command::Delete(delete) => delete.run(&context),
        Command::Drop(drop) => drop.run(&context),
        Command::Compact(compact) => compact.run(&context),
        Command::Policy(policy) => policy.run(&context),
        Command::Drain(drain) => drain.run(&context),
        Command::Import(import) => import.run(&context),
        Command::Export(export) => export.run(&context),
        Command::Check(check) => check.run(&context),
        Command::Repair(repair) => repair.run(&context),
        Command::Snapshot(snapshot) => snapshot.run(&context),
        Command::Tag(tag) => tag.run(&context),
        Command::Restore(restore) => restore.run(&context),
        Command::Stats(stats) => stats.run(&context),
        #[cfg(feature = "matrix")]
        Command::Convert(convert) => convert.run(&context),
        #[cfg(feature = "frame")]
        Command::Frame(frames) => frames.run(&context),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "emberkv", &mut script);
            std::io::stdout().write_all(&script).at(output::STDOUT.as_ref())
        }
        Command::Lineage(lineage) => lineage.run(&context),
    };
    match outcome {
        Ok(()) => 0,
        // The reader of our output has seen enough.
        Err(Error::Io { source, .. }) if source.kind() == ErrorKind::BrokenPipe => 0,
        Err(error) => {
            eprintln!("error: {error}");
            match error {
                Error::BadInput(_) => 2,
                Error::Corrupt { .. } => 3,
                _ => 1,
            }
        }
    }
}
