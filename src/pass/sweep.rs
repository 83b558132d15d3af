//! One shard's part of a pass: asks the accessor about each row, and acts on the answers.
//!
//! It reads frozen runs and writes new ones, so nothing changes until its outcome is installed.

use std::sync::Arc;

use emberkv_api::{Result, Role, RowAccessor, RowWriter, Rows, SaveKind, Verdict};

use super::ticker::Tick;
use crate::cold::files::Files;
use crate::cold::{Lookup, Merge, RunWriter, Shape, Stack, TOMBSTONE};
use crate::rows::{Salt, ShardReader};
use crate::table::{Cold, Core, Effects, Made, Meta, Reviser};

/// Rows go to the accessor's writer in bundles of this size.
const BUNDLE_BYTES: usize = 256 << 10;
const KEYS_AT_ONCE: usize = 4096;
const RECORDS_PER_TICK: u64 = 1 << 15;

pub(super) struct Sweep<'a, A: RowAccessor> {
    effects: &'a Effects<A>,
    salt: Salt,
    shape: &'a Shape,
    /// That of an earlier pass, for a sweep that writes no runs.
    reviser: Option<Reviser>,
    tick: &'a Tick<'a>,
    /// `None` in a dry run.
    pub files: Option<&'a Arc<Files>>,
    pub save: Option<A::Save>,
    pub writer: Option<&'a dyn RowWriter>,
}

#[derive(Default)]
pub(super) struct Outcome {
    pub made: Made,
    pub kept: u64,
    pub saved: u64,
    /// The shard's size afterwards, counting the runs that a dry run left unwritten.
    pub bytes: u64,
    /// Whether any row was rewritten or dropped.
    pub changed: bool,
    pub shrink_rewrote: bool,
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

    /// Takes the hashes up to `hash`, and says whether that was among them.
    fn skip_to(&mut self, hash: u64) -> Result<bool> {
        while let Some(next) = self.take_up_to(hash)? {
            if next == hash {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl<'a, A: RowAccessor> Sweep<'a, A> {
    /// A sweep of a table with `meta` that neither saves nor writes runs.
    pub fn new(
        effects: &'a Effects<A>,
        table: &'a Core,
        meta: &Meta,
        tick: &'a Tick<'a>,
    ) -> Result<Self> {
        let (salt, shape, reviser) = (table.salt, &table.shape, meta.reviser::<A>()?);
        Ok(Self { effects, salt, shape, reviser, tick, files: None, save: None, writer: None })
    }

    fn role(&self) -> Option<Role> {
        self.save.as_ref().map(SaveKind::role)
    }

    /// Shows `visit` each row as the shrink, if there is one, would leave it.
    pub fn survivors(&self, shards: &[Cold], visit: &mut dyn FnMut(&[f32])) -> Result<()> {
        for cold in shards {
            let mut reader = ShardReader::new(cold, self.shape, self.reviser.clone())?;
            for read in 0u64.. {
                if read.is_multiple_of(RECORDS_PER_TICK) {
                    (self.tick)(0)?;
                }
                let Some((_, row)) = reader.next()? else { break };
                if let Some(row) = row
                    && self.effects.judge(row) != Verdict::Drop
                {
                    visit(row);
                }
            }
        }
        Ok(())
    }

    pub fn shard(&self, before: &Cold) -> Result<Outcome> {
        let mut outbox =
            Outbox { writer: self.writer, rows: Rows::default(), deleted: Vec::new(), saved: 0 };
        let journal = match self.role() {
            Some(Role::Base | Role::Delta) => before.deleted.as_ref(),
            Some(Role::Changes) => before.changed.as_ref(),
            _ => None,
        };
        let mut outcome = Outcome::default();
        match journal.map(|stack| Journal::new(stack, self.shape)).transpose()? {
            Some(journal) if self.role() == Some(Role::Changes) && !self.effects.shrink => {
                self.look_up_changes(&before.rows, journal, &mut outbox)?;
                (outcome.made.runs.rows, outcome.kept) = (before.rows.clone(), before.len);
                (self.tick)(before.rows.records())?;
            }
            journal => crate::simd::dispatch(
                #[inline(always)]
                || self.read_through(before, journal, &mut outbox, &mut outcome),
            )?,
        }
        outbox.send()?;
        let mut after = Cold { len: outcome.made.dropped, ..before.clone() };
        after.freeze(self.role());
        after.conclude(&outcome.made);
        outcome.bytes += after.stacks().map(Stack::bytes).sum::<u64>();
        Ok(Outcome { saved: outbox.saved, ..outcome })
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
            lookup.search(rows, &[], self.shape, |_, record| {
                let (key, row) =
                    (self.salt.key(record.hash), &mut buffer[..self.shape.width(record.kind)]);
                if record.kind == TOMBSTONE {
                    return outbox.deleted.push(key);
                }
                self.shape.unpack(record.body, row);
                outbox.rows.push(key, row);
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
        before: &Cold,
        mut journal: Option<Journal>,
        outbox: &mut Outbox<'_>,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let is_chained = |role| matches!(role, Some(Role::Base | Role::Delta));
        let (role, Effects { accessor, clock, shrink, save: marks }) = (self.role(), self.effects);
        let (changes, deltas) = (role == Some(Role::Changes), is_chained(role));
        // A save that changes few rows puts them in a young run, and leaves the old runs be.
        let rewrite_all = *shrink || matches!(role, None | Some(Role::Base));
        let new_run = || RunWriter::new(self.files, self.shape);
        let mut rows = new_run();
        let mut changed = (before.changed.is_some() && !changes).then(new_run);
        let mut deleted = (before.deleted.is_some() && !deltas).then(new_run);
        // Rows that are marked as saved when nothing is saved are owed to the next delta.
        let mut owed =
            (role.is_none() && is_chained(marks.as_ref().map(SaveKind::role))).then(new_run);
        let debts = before.owed.as_ref().filter(|_| role == Some(Role::Delta));
        let mut debts = debts.map(|stack| Journal::new(stack, self.shape)).transpose()?;

        let (mut reader, mut reported) =
            (ShardReader::new(before, self.shape, self.reviser.clone())?, 0);
        loop {
            if reader.read() - reported >= RECORDS_PER_TICK {
                (self.tick)(reader.read() - std::mem::replace(&mut reported, reader.read()))?;
            }
            let Some((record, row)) = reader.next()? else { break };
            let Some(row) = row else { continue };
            let (mut verdict, mut journaled) = (self.effects.judge(row), false);
            outcome.shrink_rewrote |= verdict == Verdict::Rewrite;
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
            if let Some(kind) =
                self.save.as_ref().or(marks.as_ref()).filter(|_| verdict != Verdict::Drop)
            {
                let saved = match changes {
                    true => journaled || journal.is_none() || verdict == Verdict::Rewrite,
                    false => accessor.saves(kind, row, *clock),
                };
                let is_owed =
                    debts.as_mut().map_or(Ok(false), |debts| debts.skip_to(record.hash))?;
                if role.is_some() && (saved || is_owed) {
                    outbox.rows.push(self.salt.key(record.hash), row);
                }
                if marks.is_some() && accessor.after_save(kind, row, saved) {
                    verdict = Verdict::Rewrite;
                    owed.as_mut()
                        .filter(|_| saved)
                        .map(|run| run.tombstone(record.hash))
                        .transpose()?;
                }
            }
            outbox.send_if_full()?;
            outcome.kept += u64::from(verdict != Verdict::Drop);
            match verdict {
                Verdict::Keep if rewrite_all => rows.copy(record)?,
                Verdict::Keep => {}
                Verdict::Rewrite => rows.row(record.hash, record.kind, row)?,
                Verdict::Drop => {
                    outcome.made.dropped += 1;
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

        let mut finish = |writer: RunWriter<'_>| {
            let (run, bytes) = writer.finish()?;
            outcome.bytes += if run.is_none() { bytes } else { 0 };
            Ok::<Stack, crate::Error>(
                run.into_iter().inspect(|run| run.file.start_sync()).collect(),
            )
        };
        let runs = &mut outcome.made.runs;
        runs.rows = finish(rows)?;
        for (stack, writer) in
            [(&mut runs.changed, changed), (&mut runs.deleted, deleted), (&mut runs.owed, owed)]
        {
            *stack = writer.map(&mut finish).transpose()?;
        }
        if !rewrite_all {
            runs.rows.include(&before.all_rows());
        }
        (self.tick)(reader.read() - reported)
    }
}
