//! Writes Paddle's folder of part files: `<table>/part-<server>-<shard>`, a row to a line.

use std::fs;

use emberkv_api::{AtPath, Clock, Error, Result, Role, RowWriter, Rows, SaveKind, SaveTarget};

use super::parts::Parts;
use crate::{Ctr, Save};

pub(super) struct PaddleWriter<'a> {
    ctr: &'a Ctr,
    kind: Save,
    clock: Clock,
    shards_per_part: u64,
    parts: Parts,
    deleted: Parts,
}

impl<'a> PaddleWriter<'a> {
    pub fn new(ctr: &'a Ctr, kind: Save, to: &SaveTarget<'_>) -> Result<Self> {
        let (table, shards) = (ctr.settings.table_id, ctr.settings.shard_num);
        if !(1..=shards.min(1000)).contains(&to.servers) {
            return Err(Error::bad_input(format!(
                "servers must be from 1 to {} for a table of {shards} shards, not {}",
                shards.min(1000),
                to.servers
            )));
        }
        let per_server = shards.div_ceil(to.servers);
        let gzip = kind.role() == Role::Whole && ctr.settings.compress_in_save;
        let (folder, shards_per_part, names): (_, _, Vec<_>) = if kind.role() == Role::Extract {
            let names = (0..to.servers).map(|server| format!("part-{server:03}"));
            (format!("{table:03}_cache"), per_server, names.collect())
        } else {
            let suffix = if gzip { ".gz" } else { "" };
            let name = |shard| format!("part-{:03}-{shard:05}{suffix}", shard / per_server);
            (format!("{table:03}"), 1, (0..shards).map(name).collect())
        };
        let folder = to.dir.join(folder);
        fs::create_dir(&folder).at(&folder)?;
        Ok(Self {
            ctr,
            kind,
            clock: to.clock,
            shards_per_part: shards_per_part.into(),
            parts: Parts::new(
                names.iter().map(|name| folder.join(name)).collect(),
                gzip,
                to.memory,
            ),
            deleted: Parts::new(vec![to.dir.join(format!("{table:03}_deleted"))], false, to.memory),
        })
    }
}

impl RowWriter for PaddleWriter<'_> {
    fn format(&self) -> &'static str {
        "paddle"
    }

    fn write(&self, rows: &Rows) -> Result<()> {
        let (mut values, mut line) = (Vec::new(), Vec::new());
        for (key, row) in rows.iter() {
            self.kind.view(self.ctr, row, self.clock, &mut values);
            line.clear();
            line.extend_from_slice(itoa::Buffer::new().format(key).as_bytes());
            for &value in &values {
                line.push(b' ');
                push_number(&mut line, value);
            }
            line.push(b'\n');
            let shard = key % u64::from(self.ctr.settings.shard_num);
            self.parts.append((shard / self.shards_per_part) as usize, &line)?;
        }
        Ok(())
    }

    fn deleted(&self, keys: &[u64]) -> Result<()> {
        let lines: String = keys.iter().map(|key| format!("{key}\n")).collect();
        self.deleted.append(0, lines.as_bytes())
    }

    fn finish(&self) -> Result<()> {
        if matches!(self.kind.role(), Role::Base | Role::Delta | Role::Changes) {
            self.deleted.finish()?;
        }
        self.parts.finish()
    }
}

/// Appends the shortest text that reads back as `value`.
#[inline]
fn push_number(line: &mut Vec<u8>, value: f32) {
    let mut digits = zmij::Buffer::new();
    let text = digits.format_finite(value);
    line.extend_from_slice(text.strip_suffix(".0").unwrap_or(text).as_bytes());
}
