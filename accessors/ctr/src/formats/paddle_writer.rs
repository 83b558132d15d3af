//! Writes Paddle's folder of part files: `<table>/part-<server>-<shard>`, a row to a line.

use std::fs;

use emberkv_api::{AtPath, Clock, Error, Result, Role, Rows, SaveKind, SaveTarget};

use super::Body;
use super::line::{self, Layout};
use super::parts::Parts;
use crate::Save;
use crate::filed::{Filed, Folder};

pub(super) struct PaddleWriter<'a> {
    table: &'a dyn Filed,
    kind: Save,
    layout: Layout,
    clock: Clock,
    shards_per_part: u32,
    parts: Parts,
}

impl<'a> PaddleWriter<'a> {
    pub fn new(
        table: &'a dyn Filed,
        kind: Save,
        layout: Layout,
        to: &SaveTarget<'_>,
    ) -> Result<Self> {
        layout.check(table)?;
        let Folder { table_id, shards, compress } = table.folder();
        if !(1..=shards.min(1000)).contains(&to.servers) {
            return Err(Error::bad_input(format!(
                "servers must be from 1 to {} for a table of {shards} shards, not {}",
                shards.min(1000),
                to.servers
            )));
        }
        let per_server = shards.div_ceil(to.servers);
        let gzip = kind.role() == Role::Whole && compress;
        let (folder, shards_per_part, names): (_, _, Vec<_>) = if kind.role() == Role::Extract {
            let names = (0..to.servers).map(|server| format!("part-{server:03}"));
            (format!("{table_id:03}_cache"), per_server, names.collect())
        } else {
            let suffix = if gzip { ".gz" } else { "" };
            let name = |shard| format!("part-{:03}-{shard:05}{suffix}", shard / per_server);
            (format!("{table_id:03}"), 1, (0..shards).map(name).collect())
        };
        let folder = to.dir.join(folder);
        fs::create_dir(&folder).at(&folder)?;
        Ok(Self {
            table,
            kind,
            layout,
            clock: to.clock,
            shards_per_part,
            parts: Parts::new(
                names.iter().map(|name| folder.join(name)).collect(),
                gzip,
                to.memory,
            ),
        })
    }
}

impl Body for PaddleWriter<'_> {
    fn write(&self, rows: &Rows) -> Result<()> {
        let shards = u64::from(self.table.folder().shards);
        let part_of = |key: u64| (key % shards) as u32 / self.shards_per_part;
        let mut order: Vec<_> =
            rows.iter().zip(0u32..).map(|((key, _), at)| (part_of(key), at)).collect();
        order.sort_unstable_by_key(|&(part, _)| part);
        // All lines are made before any part is touched, because taking a part's lock waits for
        // the cache misses of the last append.
        let (mut values, mut text, mut ends) =
            (Vec::new(), Vec::with_capacity(3 * rows.bytes()), Vec::new());
        for in_part in order.chunk_by(|a, b| a.0 == b.0) {
            for (key, row) in in_part.iter().map(|&(_, at)| rows.get(at as usize)) {
                self.table.view(self.kind, row, self.clock, &mut values);
                self.layout.arrange(self.table, row, self.clock, &mut values)?;
                line::print(key, &values, &mut text);
            }
            ends.push((in_part[0].0 as usize, text.len()));
        }
        let mut start = 0;
        for (part, end) in ends {
            self.parts.append(part, &text[std::mem::replace(&mut start, end)..end])?;
        }
        Ok(())
    }

    fn finish(&self) -> Result<()> {
        self.parts.finish()
    }
}
