//! The commands that put, read and delete by key.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};

use emberkv_api::AtPath;
use serde_json::json;

use super::Context;
use super::any_table::Key;
use super::args::TableName;
use super::output::{count, size};
use super::printer::{Printer, Wanted};
use crate::store::check_name;
use crate::{Error, Options, Result};

#[derive(clap::Args)]
struct Spelling {
    /// Keys are given in base64
    #[arg(long)]
    base64: bool,
}

impl Spelling {
    fn keys<'a>(&self, keys: &'a [OsString]) -> Vec<Key<'a>> {
        keys.iter().map(|key| Key(key, self.base64)).collect()
    }
}

/// Set the value of a key, making the store and table if need be
#[derive(clap::Args)]
#[command(after_help = "Example: echo hello | emberkv put notes.ember notes greeting")]
pub(super) struct Put {
    #[command(flatten)]
    name: TableName,
    /// The key
    key: OsString,
    /// The accessor of a new table, such as matrix
    #[arg(long, value_name = "NAME", default_value = "bytes")]
    accessor: String,
    #[command(flatten)]
    spelling: Spelling,
    #[command(flatten)]
    value: Input,
}

#[derive(clap::Args)]
pub(super) struct Input {
    /// The file that holds the value [default: standard input]
    file: Option<PathBuf>,
    /// The format of a matrix or frame [default: as its .mtd file or extension says]
    #[cfg(feature = "matrix")]
    #[arg(long, value_name = "F")]
    pub format: Option<String>,
    #[cfg(feature = "matrix")]
    #[command(flatten)]
    pub layout: super::files::Layout,
}

impl Input {
    pub fn path(&self) -> Option<&Path> {
        self.file.as_deref().filter(|&file| file != Path::new("-"))
    }

    pub fn bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match self.path() {
            Some(file) if file.metadata().at(file)?.len() > crate::keyed::LARGEST_VALUE => {
                Err(Error::bad_input(format!("{} is over the limit of 16 GiB", file.display())))
            }
            Some(file) => std::fs::read(file).at(file),
            None => std::io::stdin()
                .read_to_end(&mut bytes)
                .map(|_| bytes)
                .at("standard input".as_ref()),
        }
    }
}

impl Put {
    pub fn run(self, context: &Context) -> Result<()> {
        let name = &self.name.table;
        check_name("table", name)?;
        self.value.path().map(|file| file.metadata().at(file)).transpose()?;
        let store = context.options.open(&self.name.store)?;
        // If the put fails, no new table is committed.
        let bytes = store.shared().all_or_poison(|| {
            if store.shared().table(name).is_err() {
                context.registry.prepare(&self.accessor, &Options::new())?(&store, name)?;
            }
            context
                .registry
                .open(&store, name)?
                .put(&Key(&self.key, self.spelling.base64), &self.value)
        })?;
        store.close()?;
        context.output.summary(&json!({"bytes": bytes}), || format!("Stored {}.", size(bytes)))
    }
}

/// Print the rows or values of some keys; one value goes to a file or pipe as it is
#[derive(clap::Args)]
#[command(after_help = "Example: emberkv get model.ember clicks 42 43 --json")]
pub(super) struct Get {
    #[command(flatten)]
    name: TableName,
    /// The keys
    #[arg(required = true, value_name = "KEY", allow_negative_numbers = true)]
    keys: Vec<OsString>,
    #[command(flatten)]
    wanted: Wanted,
    #[command(flatten)]
    spelling: Spelling,
}

impl Get {
    pub fn run(self, context: &Context) -> Result<()> {
        let (store, mut out) =
            (context.open(&self.name.store)?, Printer::new(context.output.json, self.wanted));
        let found = context
            .registry
            .open(&store, &self.name.table)?
            .get(&self.spelling.keys(&self.keys), &mut out)?;
        out.finish().and_then(|()| store.close())?;
        let missing = self.keys.iter().zip(found).filter(|(_, found)| !found);
        let missing: Vec<_> =
            missing.map(|(key, _)| key.to_string_lossy().escape_debug().to_string()).collect();
        match missing.is_empty() {
            true => Ok(()),
            false => Err(Error::NotFound(format!(
                "table `{}` has no key {}",
                self.name.table,
                missing.join(", ")
            ))),
        }
    }
}

/// Print a table: values in order of key, and rows in no particular order
#[derive(clap::Args)]
#[command(after_help = "Example: emberkv scan model.ember clicks --limit 5")]
pub(super) struct Scan {
    #[command(flatten)]
    name: TableName,
    /// Only keys that start with this
    #[arg(long, value_name = "P")]
    prefix: Option<OsString>,
    /// Stop after so many
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    spelling: Spelling,
}

impl Scan {
    pub fn run(self, context: &Context) -> Result<()> {
        let (store, mut out) =
            (context.open(&self.name.store)?, Printer::new(context.output.json, Wanted::default()));
        let (prefix, limit) = (self.prefix.unwrap_or_default(), self.limit.unwrap_or(usize::MAX));
        context.registry.open(&store, &self.name.table)?.scan(
            &Key(&prefix, self.spelling.base64),
            limit,
            &mut out,
        )?;
        out.finish().and_then(|()| store.close())
    }
}

/// Delete some keys
#[derive(clap::Args)]
#[command(after_help = "Example: emberkv delete model.ember clicks 42 43")]
pub(super) struct Delete {
    #[command(flatten)]
    name: TableName,
    /// The keys
    #[arg(required = true, value_name = "KEY", allow_negative_numbers = true)]
    keys: Vec<OsString>,
    #[command(flatten)]
    spelling: Spelling,
}

impl Delete {
    pub fn run(self, context: &Context) -> Result<()> {
        let store = context.open(&self.name.store)?;
        let deleted = context
            .registry
            .open(&store, &self.name.table)?
            .delete(&self.spelling.keys(&self.keys))?;
        store.close()?;
        let text = || {
            format!("Deleted {} of {} keys.", count(deleted as u64), count(self.keys.len() as u64))
        };
        context.output.summary(&json!({"deleted": deleted}), text)
    }
}
