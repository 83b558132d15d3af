//! Reads a stack of runs through in order of hash, giving the newest record of each.

use std::ops::Range;
use std::sync::Arc;

use emberkv_api::Result;

use super::record::{Record, SLACK, Shape};
use super::run::Run;

/// A place in one run, with the group that it is in.
struct Cursor {
    run: Arc<Run>,
    /// The run's place in the stack.
    depth: usize,
    /// The groups to read, and the one after that which it is in.
    groups: Range<usize>,
    next_group: usize,
    next_page: usize,
    buffer: Vec<u8>,
    page_end: usize,
    hash: u64,
    kind: usize,
    body: Range<usize>,
}

impl Cursor {
    /// Moves to the next record. False at the end of the run.
    #[inline(always)]
    fn advance(&mut self, shape: &Shape) -> Result<bool> {
        if self.body.end >= self.page_end && !self.enter_page()? {
            return Ok(false);
        }
        let mut at = self.body.end;
        let Some(record) = shape.read(&self.buffer, &mut at, self.hash) else {
            return Err(self
                .run
                .file
                .damaged("group", self.run.groups[self.next_group - 1].offset));
        };
        (self.hash, self.kind, self.body) = (record.hash, record.kind, at - record.body.len()..at);
        Ok(true)
    }

    fn enter_page(&mut self) -> Result<bool> {
        let groups = &self.run.groups;
        if self.next_group == self.groups.start
            || self.next_page == groups[self.next_group - 1].pages as usize
        {
            let Some(group) = groups[..self.groups.end].get(self.next_group) else {
                return Ok(false);
            };
            let len = group.data_bytes as usize + group.index_bytes();
            self.buffer.resize(len + SLACK, 0);
            self.run.file.read(&mut self.buffer[..len], group.offset)?;
            self.run.check_index(group, &self.buffer[group.data_bytes as usize..len])?;
            (self.next_group, self.next_page) = (self.next_group + 1, 0);
        }
        let group = &groups[self.next_group - 1];
        let (fences, _) = group.parts(&self.buffer[group.data_bytes as usize..]);
        let page = group.page_at(fences, self.next_page);
        let start = (page.offset - group.offset) as usize;
        self.page_end = start + self.run.check_page(&page, &self.buffer[start..])?;
        (self.hash, self.body) = (page.floor, start..start);
        self.next_page += 1;
        Ok(true)
    }
}

pub(crate) struct Merge {
    shape: Shape,
    /// Newest first. A cursor is removed at the end of its run.
    cursors: Vec<Cursor>,
    /// The hash under each cursor.
    heads: Vec<u64>,
    /// The cursor whose record was given last.
    last: Option<usize>,
    /// How many records have been read, shadowed ones included.
    pub read: u64,
}

impl Merge {
    pub fn new(runs: &[Arc<Run>], shape: &Shape) -> Result<Self> {
        Self::of(runs.iter().map(|run| (run, 0..run.groups.len())), shape)
    }

    pub fn of_group(run: &Arc<Run>, group: usize, shape: &Shape) -> Result<Self> {
        Self::of([(run, group..group + 1)].into_iter(), shape)
    }

    fn of<'a>(
        runs: impl Iterator<Item = (&'a Arc<Run>, Range<usize>)>,
        shape: &Shape,
    ) -> Result<Self> {
        let mut cursors = Vec::new();
        for (depth, (run, groups)) in runs.enumerate() {
            let mut cursor = Cursor {
                run: Arc::clone(run),
                depth,
                next_group: groups.start,
                groups,
                next_page: 0,
                buffer: Vec::new(),
                page_end: 0,
                hash: 0,
                kind: 0,
                body: 0..0,
            };
            if cursor.advance(shape)? {
                cursors.push(cursor);
            }
        }
        let heads = cursors.iter().map(|cursor| cursor.hash).collect();
        Ok(Self { shape: shape.clone(), cursors, heads, last: None, read: 0 })
    }

    /// The next record, which may be a tombstone.
    #[inline(always)]
    pub fn next(&mut self) -> Result<Option<Record<'_>>> {
        Ok(self.next_with_depth()?.map(|(record, _)| record))
    }

    /// The same, and the place in the stack of the run that it is from.
    #[inline(always)]
    pub fn next_with_depth(&mut self) -> Result<Option<(Record<'_>, usize)>> {
        let given = self.last.map(|last| self.heads[last]);
        loop {
            if let Some(last) = self.last.take() {
                if self.cursors[last].advance(&self.shape)? {
                    self.heads[last] = self.cursors[last].hash;
                } else {
                    self.cursors.remove(last);
                    self.heads.remove(last);
                }
            }
            let Some(&first) = self.heads.first() else { return Ok(None) };
            let (mut least, mut hash) = (0, first);
            for (at, &head) in self.heads.iter().enumerate().skip(1) {
                least = std::hint::select_unpredictable(head < hash, at, least);
                hash = hash.min(head);
            }
            self.last = Some(least);
            self.read += 1;
            if given != Some(hash) {
                let cursor = &self.cursors[least];
                let body = &cursor.buffer[cursor.body.clone()];
                return Ok(Some((Record { hash, kind: cursor.kind, body }, cursor.depth)));
            }
        }
    }
}
