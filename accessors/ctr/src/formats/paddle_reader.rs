//! Reads Paddle's folder of part files, whatever its numbers of shards and servers.

use std::fs::File;
use std::path::{Path, PathBuf};

use emberkv_api::{AtPath, Clock, Error, ImportSource, Lines, Result, RowReader, RowSink};
use parking_lot::Mutex;

use super::line::{self, Layout};
use crate::filed::Filed;

/// So many keys that all fit one larger shard count are no coincidence.
const CONVINCING_ROWS: u64 = 32;

pub(super) struct PaddleReader<'a> {
    table: &'a dyn Filed,
    layout: Layout,
    clock: Clock,
    skip_non_finite: bool,
    parts: Vec<PathBuf>,
    /// The rows read, and the greatest common divisor of each key less its shard. `None` if the
    /// parts are not shards, or are known to be all there.
    evidence: Option<Mutex<(u64, u64)>>,
}

impl<'a> PaddleReader<'a> {
    pub fn new(table: &'a dyn Filed, layout: Layout, from: &ImportSource<'_>) -> Result<Self> {
        layout.check(table)?;
        let (parts, are_shards) = if from.path.is_dir() {
            list(&folder(table, from.path)?)?
        } else {
            (vec![from.path.to_owned()], false)
        };
        let evidence = (are_shards && !from.is_verified).then(Mutex::default);
        Ok(Self {
            table,
            layout,
            clock: from.clock,
            skip_non_finite: from.skip_non_finite,
            parts,
            evidence,
        })
    }
}

/// The folder of parts: `path` itself, or a table's folder in it.
fn folder(table: &dyn Filed, path: &Path) -> Result<PathBuf> {
    let mut found = super::numbered(path, table, "");
    if found.is_empty() {
        found = super::numbered(path, table, "_cache");
    }
    match found.len() {
        0 | 1 => Ok(found.pop().unwrap_or_else(|| path.to_owned())),
        _ => Err(Error::bad_input(format!(
            "{} holds several tables, and none is {:03}; name the folder of one",
            path.display(),
            table.folder().table_id
        ))),
    }
}

/// The parts in order, and whether they are shards rather than a hot save's file for each server.
fn list(folder: &Path) -> Result<(Vec<PathBuf>, bool)> {
    let refuse = |cause: String| Err(Error::bad_input(format!("{}: {cause}", folder.display())));
    let numbers = |name: &str| -> Option<Vec<usize>> {
        let numbers = name.strip_suffix(".gz").unwrap_or(name).strip_prefix("part-")?;
        numbers.split('-').map(|number| number.parse().ok()).collect()
    };
    let mut parts = Vec::new();
    for entry in folder.read_dir().at(folder)? {
        let entry = entry.at(folder)?;
        if let Some(&[ref server @ .., number]) =
            entry.file_name().to_str().and_then(numbers).as_deref()
        {
            parts.push((number, !server.is_empty(), entry.path()));
        }
    }
    parts.sort();
    for (expected, (number, _, path)) in parts.iter().enumerate() {
        if *number > expected {
            return refuse(format!("the file of shard {expected} is missing"));
        } else if *number < expected {
            let first = parts[expected - 1].2.display();
            return refuse(format!("shard {number} has two files, {first} and {}", path.display()));
        }
    }
    if parts.is_empty() {
        return refuse("it has no files named like part-000-00000".to_owned());
    }
    let are_shards = parts.iter().all(|part| part.1);
    Ok((parts.into_iter().map(|part| part.2).collect(), are_shards))
}

fn gcd(a: u64, b: u64) -> u64 {
    if a == 0 { b } else { gcd(b % a, a) }
}

impl RowReader for PaddleReader<'_> {
    fn parts(&self) -> usize {
        self.parts.len()
    }

    fn read(&self, part: usize, sink: &mut RowSink<'_>) -> Result<u64> {
        let path = &self.parts[part];
        let file = File::open(path).at(path)?;
        if path.extension().is_some_and(|end| end == "gz") && file.metadata().at(path)?.len() == 0 {
            return Err(Error::bad_line(path, 1, "the compressed data is cut to nothing"));
        }
        let (mut lines, mut values, mut row) = (Lines::new(file, path)?, Vec::new(), Vec::new());
        let (columns, mut rows, mut skipped, mut divisor) = (self.table.columns(), 0, 0, 0);
        while let Some(line) = lines.next_line()? {
            line.check_ended()?;
            let parsed = line::parse(line.text, &mut values).and_then(|key| {
                self.layout.restore(&columns, self.clock, &mut values).map(|()| key)
            });
            let key = parsed.map_err(|cause| line.error(cause))?;
            if self.skip_non_finite && !values.iter().all(|value| value.is_finite()) {
                skipped += 1;
                continue;
            }
            let decayed = self.layout != Layout::DownpourDay;
            self.table
                .store(&values, decayed, self.clock, &mut row)
                .map_err(|cause| line.error(cause))?;
            sink(key, &row)?;
            (rows, divisor) = (rows + 1, gcd(divisor, key.abs_diff(part as u64)));
        }
        if let Some(mut all) = self.evidence.as_ref().map(Mutex::lock) {
            *all = (all.0 + rows, gcd(all.1, divisor));
        }
        Ok(skipped)
    }

    /// Missing last files leave no gap, but the keys show how many shards they were dealt into.
    fn finish(&self) -> Result<()> {
        let (rows, shards) = self.evidence.as_ref().map_or((0, 0), |all| *all.lock());
        let files = self.parts.len() as u64;
        let is_another_count =
            shards % files != 0 || files > 1 && shards == u64::from(self.table.folder().shards);
        if rows >= CONVINCING_ROWS && (files + 1..=100_000).contains(&shards) && is_another_count {
            return Err(Error::bad_input(format!(
                "{}: the keys are dealt into {shards} shards, but the files from shard {files} on are missing",
                self.parts[0].parent().unwrap_or(&self.parts[0]).display()
            )));
        }
        Ok(())
    }
}
