//! One shard's part of a pass: asks the accessor about each row, and acts on the answers.
//!
//! It reads frozen runs and writes new ones, so nothing changes until its outcome is installed.

use std::sync::Arc;

use emberkv_api::{Clock, Result, Role, RowAccessor, RowWriter, Rows, SaveKind, Verdict};

use super::driver::Tick;
use crate::cold::files::Files;
use crate::cold::{Lookup, Merge, Record, RunWriter, Shape, Stack, TOMBSTONE};
use crate::rows::Salt;
use crate::table::{Cold, Core};

/// Rows go to the accessor's writer in bundles of this size.
const BUNDLE_BYTES: usize = 256 << 10;
const KEYS_AT_ONCE: usize = 4096;
const RECORDS_PER_TICK: u64 = 1 << 15;

pub(super) struct Sweep<'a, A: RowAccessor> {
    pub accessor: &'a A,
    pub salt: Salt,
    pub shape: &'a Shape,
    /// `None` in a dry run.
    pub files: Option<&'a Arc<Files>>,
    pub clock: Clock,
    pub shrink: bool,
    pub save: Option<A::Save>,
    pub writer: Option<&'a dyn RowWriter>,
    pub tick: &'a Tick<'a>,
}

#[derive(Default)]
pub(super) struct Outcome {
    pub cold: Cold,
    pub dropped: u64,
    pub saved: u64,
    /// The size of `cold`, counting the runs that a dry run left unwritten.
    pub bytes: u64,
    /// Whether any row was rewritten or dropped.
    pub changed: bool,
}

/// The rows and deleted keys on their way to the writer.
struct Outbox<'a> {
    writer: Option<&'a dyn RowWriter>,
    rows: Rows,
    deleted: Vec<u64>,
    saved: u64,
}

impl Outbox<'_> {
    #[inline(always)]
    fn send_if_full(&mut self) -> Result<()> {
        if self.rows.bytes() + 8 * self.deleted.len() < BUNDLE_BYTES { Ok(()) } else { self.send() }
    }

    fn send(&mut self) -> Result<()> {
        if let Some(writer) = self.writer {
            writer.write(&self.rows)?;
            if !self.deleted.is_empty() {
                writer.deleted(&self.deleted)?;
            }
        }
        self.saved += self.rows.len() as u64;
        self.rows.clear();
        self.deleted.clear();
        Ok(())
    }
}

/// The hashes in a journal, in order.
struct Journal {
    merge: Merge,
    next: Option<u64>,
}

impl Journal {
    fn new(stack: &Stack, shape: &Shape) -> Result<Self> {
        let mut merge = Merge::new(stack, shape)?;
        Ok(Self { next: merge.next()?.map(|record| record.hash), merge })
    }

    /// Takes the next hash if it is `limit` or below.
    fn take_up_to(&mut self, limit: u64) -> Result<Option<u64>> {
        let Some(hash) = self.next.filter(|&hash| hash <= limit) else { return Ok(None) };
        self.next = self.merge.next()?.map(|record| record.hash);
        Ok(Some(hash))
    }
}

impl<'a, A: RowAccessor> Sweep<'a, A> {
    /// A sweep that neither shrinks, saves nor writes runs.
    pub fn reading(accessor: &'a A, table: &'a Core, clock: Clock, tick: &'a Tick<'a>) -> Self {
        let (salt, shape) = (table.salt, &table.shape);
        Self {
            accessor,
            salt,
            shape,
            files: None,
            clock,
            shrink: false,
            save: None,
            writer: None,
            tick,
        }
    }

    fn role(&self) -> Option<Role> {
        self.save.as_ref().map(SaveKind::role)
    }

    #[inline(always)]
    fn judge(&self, row: &mut [f32]) -> Verdict {
        if self.shrink { self.accessor.shrink(row, self.clock) } else { Verdict::Keep }
    }

    #[inline(always)]
    fn unpack<'r>(&self, record: Record<'_>, buffer: &'r mut [f32]) -> &'r mut [f32] {
        let row = &mut buffer[..self.shape.width(record.kind)];
        self.shape.unpack(record.body, row);
        row
    }

    /// Does to a hot row what the pass did to its record. False means that it was dropped.
    pub fn revise(&self, row: &mut [f32]) -> bool {
        let kept = self.judge(row) != Verdict::Drop;
        if let Some(kind) = self.save.as_ref().filter(|kind| kept && kind.role() != Role::Changes) {
            let saved = self.accessor.saves(kind, row, self.clock);
            self.accessor.after_save(kind, row, saved);
        }
        kept
    }

    /// Shows `visit` each row as the shrink, if there is one, would leave it.
    pub fn survivors(&self, shards: &[Cold], visit: &mut dyn FnMut(&[f32])) -> Result<()> {
        let mut buffer = vec![0.0; self.shape.widest()];
        for cold in shards {
            let mut merge = Merge::new(&cold.rows, self.shape)?;
            for read in 0u64.. {
                if read.is_multiple_of(RECORDS_PER_TICK) {
                    (self.tick)(0)?;
                }
                let Some(record) = merge.next()? else { break };
                if record.kind != TOMBSTONE {
                    let row = self.unpack(record, &mut buffer);
                    if self.judge(row) != Verdict::Drop {
                        visit(row);
                    }
                }
            }
        }
        Ok(())
    }

    pub fn shard(&self, before: &Cold) -> Result<Outcome> {
        let mut outbox =
            Outbox { writer: self.writer, rows: Rows::default(), deleted: Vec::new(), saved: 0 };
        let mut outcome = Outcome { cold: before.clone(), ..Outcome::default() };
        // A save uses up its journal and starts a new one.
        let journal = match self.role() {
            Some(Role::Base | Role::Delta) => outcome.cold.deleted.replace(Stack::default()),
            Some(Role::Changes) => outcome.cold.changed.replace(Stack::default()),
            _ => None,
        };
        match journal.map(|stack| Journal::new(&stack, self.shape)).transpose()? {
            Some(journal) if self.role() == Some(Role::Changes) && !self.shrink => {
                self.look_up_changes(&before.rows, journal, &mut outbox)?;
                (self.tick)(before.rows.records())?;
            }
            journal => crate::simd::dispatch(
                #[inline(always)]
                || self.read_through(journal, &mut outbox, &mut outcome),
            )?,
        }
        outbox.send()?;
        outcome.saved = outbox.saved;
        outcome.bytes += outcome.cold.stacks().map(Stack::bytes).sum::<u64>();
        Ok(outcome)
    }

    /// Saves just the keys in the journal, at a cost that does not depend on the table's size.
    fn look_up_changes(
        &self,
        rows: &Stack,
        mut journal: Journal,
        outbox: &mut Outbox<'_>,
    ) -> Result<()> {
        let (mut lookup, mut buffer) = (Lookup::default(), vec![0.0; self.shape.widest()]);
        let at_once = (BUNDLE_BYTES / size_of_val(&*buffer)).clamp(1, KEYS_AT_ONCE);
        while journal.next.is_some() {
            lookup.clear();
            for _ in 0..at_once {
                journal.take_up_to(u64::MAX)?.inspect(|&hash| lookup.want(hash, 0));
            }
            lookup.search(rows, self.shape, |_, record| {
                match (record.kind, self.salt.key(record.hash)) {
                    (TOMBSTONE, key) => outbox.deleted.push(key),
                    (_, key) => outbox.rows.push(key, self.unpack(record, &mut buffer)),
                }
            })?;
            outbox.deleted.extend(lookup.not_found().map(|(hash, _)| self.salt.key(hash)));
            outbox.send_if_full()?;
            (self.tick)(0)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn read_through(
        &self,
        mut journal: Option<Journal>,
        outbox: &mut Outbox<'_>,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let (role, cold) = (self.role(), &mut outcome.cold);
        let (changes, deltas) =
            (role == Some(Role::Changes), matches!(role, Some(Role::Base | Role::Delta)));
        // A save that changes few rows puts them in a young run, and leaves the old runs be.
        let rewrite_all = self.shrink || matches!(role, None | Some(Role::Base));
        let new_run = || RunWriter::new(self.files, self.shape);
        let mut rows = new_run();
        let mut changed = (cold.changed.is_some() && !changes).then(new_run);
        let mut deleted = (cold.deleted.is_some() && !deltas).then(new_run);

        let mut merge = Merge::new(&cold.rows, self.shape)?;
        let (mut buffer, mut reported) = (vec![0.0; self.shape.widest()], 0);
        loop {
            if merge.read - reported >= RECORDS_PER_TICK {
                (self.tick)(merge.read - std::mem::replace(&mut reported, merge.read))?;
            }
            let Some(record) = merge.next()? else { break };
            if record.kind == TOMBSTONE {
                continue;
            }
            let row = self.unpack(record, &mut buffer);
            let mut verdict = self.judge(row);
            let mut journaled = false;
            if let Some(journal) = &mut journal {
                // A key in the journal that has no row has been deleted.
                while let Some(hash) = journal.take_up_to(record.hash)? {
                    journaled = hash == record.hash;
                    if !journaled {
                        outbox.deleted.push(self.salt.key(hash));
                        outbox.send_if_full()?;
                    }
                }
                if verdict == Verdict::Drop || journaled && deltas {
                    outbox.deleted.push(self.salt.key(record.hash));
                }
            }
            if let Some(kind) = self.save.as_ref().filter(|_| verdict != Verdict::Drop) {
                let saved = match changes {
                    true => journaled || journal.is_none() || verdict == Verdict::Rewrite,
                    false => self.accessor.saves(kind, row, self.clock),
                };
                if saved {
                    outbox.rows.push(self.salt.key(record.hash), row);
                }
                if !changes && self.accessor.after_save(kind, row, saved) {
                    verdict = Verdict::Rewrite;
                }
            }
            outbox.send_if_full()?;
            match verdict {
                Verdict::Keep if rewrite_all => rows.copy(record)?,
                Verdict::Keep => {}
                Verdict::Rewrite => rows.row(record.hash, record.kind, row)?,
                Verdict::Drop => {
                    outcome.dropped += 1;
                    deleted.as_mut().map(|run| run.tombstone(record.hash)).transpose()?;
                }
            }
            if verdict != Verdict::Keep {
                outcome.changed = true;
                changed.as_mut().map(|run| run.tombstone(record.hash)).transpose()?;
            }
        }
        while let Some(hash) =
            journal.as_mut().map(|rest| rest.take_up_to(u64::MAX)).transpose()?.flatten()
        {
            outbox.deleted.push(self.salt.key(hash));
            outbox.send_if_full()?;
        }

        cold.len -= outcome.dropped;
        if rewrite_all {
            cold.rows = Stack::default();
        }
        let outputs = [
            Some((&mut cold.rows, rows)),
            cold.changed.as_mut().zip(changed),
            cold.deleted.as_mut().zip(deleted),
        ];
        for (stack, writer) in outputs.into_iter().flatten() {
            let (run, bytes) = writer.finish()?;
            outcome.bytes += if run.is_none() { bytes } else { 0 };
            run.iter().for_each(|run| run.file.start_sync());
            stack.push(run);
        }
        (self.tick)(merge.read - reported)
    }
}
