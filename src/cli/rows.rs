//! The commands that read and delete rows.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use emberkv_api::{AtPath, Field};
use serde_json::json;

use super::Context;
use super::args::{TableName, row_key};
use super::output::{STDOUT, count};
use crate::{Error, Result};

/// Print the rows of some keys
#[derive(clap::Args)]
#[command(after_help = "Example: emberkv get model.ember clicks 42 43 --json")]
pub(super) struct Get {
    #[command(flatten)]
    name: TableName,
    /// The keys
    #[arg(required = true, value_name = "KEY", allow_negative_numbers = true)]
    keys: Vec<String>,
    /// Write to this file instead
    #[arg(long, value_name = "FILE")]
    to: Option<PathBuf>,
}

impl Get {
    pub fn run(self, context: &Context) -> Result<()> {
        let keys = row_keys(&self.keys)?;
        let store = context.open(&self.name.store)?;
        let table = context.registry.open(&store, &self.name.table)?;
        let (rows, fields) = (table.get_rows(&keys)?, table.fields()?);
        store.close()?;
        let missing = keys.iter().zip(&rows).filter(|(_, row)| row.is_none());
        let missing: Vec<_> = missing.map(|(key, _)| key.to_string()).collect();
        if missing.len() < keys.len() {
            let found = keys.into_iter().zip(rows).filter_map(|(key, row)| Some(Ok((key, row?))));
            print_rows(found, &fields, context.output.json, self.to.as_deref())?;
        }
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

/// Print a table's rows, in no particular order
#[derive(clap::Args)]
#[command(after_help = "Example: emberkv scan model.ember clicks --limit 5")]
pub(super) struct Scan {
    #[command(flatten)]
    name: TableName,
    /// Only keys that start with this
    #[arg(long, value_name = "P")]
    prefix: Option<String>,
    /// Stop after so many
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

impl Scan {
    pub fn run(self, context: &Context) -> Result<()> {
        let store = context.open(&self.name.store)?;
        let table = context.registry.open(&store, &self.name.table)?;
        let rows = table.scan()?.filter(|row| match (row, &self.prefix) {
            (Ok((key, _)), Some(prefix)) => key.to_string().starts_with(prefix),
            _ => true,
        });
        print_rows(
            rows.take(self.limit.unwrap_or(usize::MAX)),
            &table.fields()?,
            context.output.json,
            None,
        )?;
        store.close()
    }
}

/// Delete the rows of some keys
#[derive(clap::Args)]
#[command(after_help = "Example: emberkv delete model.ember clicks 42 43")]
pub(super) struct Delete {
    #[command(flatten)]
    name: TableName,
    /// The keys
    #[arg(required = true, value_name = "KEY", allow_negative_numbers = true)]
    keys: Vec<String>,
}

impl Delete {
    pub fn run(self, context: &Context) -> Result<()> {
        let keys = row_keys(&self.keys)?;
        let store = context.open(&self.name.store)?;
        let deleted = context.registry.open(&store, &self.name.table)?.delete(&keys)?;
        store.close()?;
        let text =
            || format!("Deleted {} of {} keys.", count(deleted as u64), count(keys.len() as u64));
        context.output.summary(&json!({"deleted": deleted}), text)
    }
}

fn row_keys(texts: &[String]) -> Result<Vec<u64>> {
    texts.iter().map(|text| row_key(text)).collect()
}

fn print_rows(
    rows: impl Iterator<Item = Result<(u64, Vec<f32>)>>,
    fields: &[Field],
    json: bool,
    to: Option<&Path>,
) -> Result<()> {
    let (path, out): (_, Box<dyn Write>) = match to {
        Some(path) => (path, Box::new(File::create(path).at(path)?)),
        None => (Path::new(STDOUT), Box::new(io::stdout().lock())),
    };
    let mut out = BufWriter::with_capacity(64 << 10, out);
    for row in rows {
        let (key, row) = row?;
        print_row(&mut out, key, &row, fields, json).at(path)?;
    }
    out.flush().at(path)
}

/// In JSON the key is a string, because many readers would round a 64-bit number.
fn print_row(
    out: &mut impl Write,
    key: u64,
    mut row: &[f32],
    fields: &[Field],
    json: bool,
) -> io::Result<()> {
    if json { write!(out, r#"{{"key":"{key}""#) } else { write!(out, "{key}") }?;
    for &field in fields {
        let (name, len) = match field {
            Field::Number(name) => (name, 1),
            Field::List(name, len) => (name, len),
        };
        let Some(values) = row.split_off(..len.min(row.len())).filter(|values| !values.is_empty())
        else {
            continue;
        };
        if json { write!(out, r#","{name}":"#) } else { write!(out, " {name}=") }?;
        match field {
            Field::Number(_) => serde_json::to_writer(&mut *out, &values[0])?,
            Field::List(..) => serde_json::to_writer(&mut *out, values)?,
        }
    }
    out.write_all(if json { b"}\n" } else { b"\n" })
}
