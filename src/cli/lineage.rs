//! The command that tells how a value was made.

use std::path::PathBuf;

use serde_json::json;

use super::Context;
use super::output::{grid, printable, size};
use crate::lineage::{Item, Listed};
use crate::{Cache, Error, Result};

/// Print or draw how a value was made, or list a cache's values
#[derive(clap::Args)]
#[command(after_help = "Example: emberkv lineage cache.ember 3fa9 --dot | dot -Tsvg > lineage.svg")]
pub(super) struct Lineage {
    /// A lineage log, a store or a shared cache
    #[arg(value_name = "LOG|STORE")]
    path: PathBuf,
    /// The start of a value's key [default: list the keys]
    key: Option<String>,
    /// Print a graph for Graphviz
    #[arg(long)]
    dot: bool,
}

impl Lineage {
    pub fn run(self, context: &Context) -> Result<()> {
        if self.path.is_file() {
            return self.print(&Item::read_log(&self.path)?, context);
        }
        let mut caches = Vec::from_iter(context.shared_cache(&self.path)?);
        if caches.is_empty() {
            let store = context.open(&self.path)?;
            for table in store.shared().all_tables() {
                caches.extend(super::cache_in(&store, &table.name)?);
            }
        }
        let (start, mut found) =
            (self.key.as_deref().unwrap_or_default().to_lowercase(), Vec::new());
        for cache in &caches {
            let entries =
                cache.list()?.into_iter().filter(|entry| entry.key.to_string().starts_with(&start));
            found.extend(entries.map(|entry| (cache, entry)));
        }
        let absent = || {
            Error::NotFound(format!(
                "{} has no value whose key starts with {start:?}",
                self.path.display()
            ))
        };
        match &found[..] {
            _ if self.key.is_none() && !self.dot => list(&found, context),
            [] => Err(absent()),
            [(cache, entry)] => self.print(&cache.lineage(entry.key)?.ok_or_else(absent)?, context),
            _ => Err(Error::bad_input(format!(
                "{} keys start with {start:?}; give more of one",
                found.len()
            ))),
        }
    }

    fn print(&self, item: &Item, context: &Context) -> Result<()> {
        let (name, text) = if self.dot { ("dot", item.to_dot()) } else { ("log", item.to_log()) };
        let fields =
            json!({"digest": item.digest().to_string(), "height": item.height(), name: text});
        context.output.summary(&fields, || printable(&text))
    }
}

fn list(entries: &[(&Cache, Listed)], context: &Context) -> Result<()> {
    let (mut fields, mut rows) = (Vec::new(), Vec::new());
    for (cache, Listed { key, kind, bytes, cost, .. }) in entries {
        let Some(item) = cache.lineage(*key)? else { continue };
        let (key, seconds) = (key.to_string(), cost.as_secs_f64());
        fields.push(json!({"key": key, "made_by": item.opcode(), "kind": kind, "bytes": bytes, "seconds": seconds}));
        rows.push([
            key,
            printable(item.opcode()),
            kind.clone(),
            size(*bytes),
            format!("{seconds:.3}"),
        ]);
    }
    context.output.summary(&json!({"entries": fields}), || {
        grid(["Key", "Made by", "Kind", "Disk", "Seconds"], rows)
    })
}
