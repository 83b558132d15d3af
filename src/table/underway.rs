//! A table while a pass reads it: how it is frozen, and the two ways in which that can end.
//!
//! The runs that the pass reads are set apart from merges, and later writes go on top of them. Whoever
//! changes this state holds the store's gate and the table's merge lock, both exclusively.

use std::sync::Arc;

use emberkv_api::{Clock, Role};

use super::revision::{Reviser, Revision};
use super::{Cold, Core, Image, Meta};
use crate::cold::Stack;
use crate::keyed::ValueRun;
use crate::pass::Intent;

pub(crate) struct Underway {
    /// The table when it was frozen.
    before: Image,
    role: Option<Role>,
    /// What the first write has to bring into force.
    armed: Option<(Clock, Option<(Revision, Reviser)>)>,
    /// A save that is about to be published, and what then holds.
    pub publishing: Option<(Intent, Arc<Conclusion>)>,
}

/// What a pass has made of one shard: the runs in place of the frozen ones, and more for its journals.
#[derive(Default)]
pub(crate) struct Made {
    pub runs: Cold,
    pub dropped: u64,
}

/// What a pass has made of a table.
pub(crate) struct Conclusion {
    pub shards: Vec<Made>,
    pub values: Stack<ValueRun>,
    /// Whether any row or value was rewritten or dropped.
    pub changed: bool,
    pub describe: Box<dyn Fn(&mut Meta) + Send + Sync>,
}

fn join(newer: Option<Stack>, older: &Option<Stack>) -> Option<Stack> {
    let mut all = newer.or_else(|| older.clone())?;
    older.iter().for_each(|older| all.include(older));
    Some(all)
}

impl Cold {
    /// A save uses up its journals, and starts new ones.
    pub fn freeze(&mut self, role: Option<Role>) {
        self.frozen = Some(std::mem::take(&mut self.rows));
        match role {
            Some(Role::Base | Role::Delta) => {
                (self.deleted, self.owed) = (Some(Stack::default()), None)
            }
            Some(Role::Changes) => self.changed = Some(Stack::default()),
            _ => {}
        }
    }

    pub fn conclude(&mut self, Made { runs, dropped }: &Made) {
        (self.frozen, self.len) = (None, self.len - dropped);
        self.rows.include(&runs.rows);
        self.changed = join(self.changed.take(), &runs.changed);
        self.deleted = join(self.deleted.take(), &runs.deleted);
        self.owed = join(self.owed.take(), &runs.owed);
    }

    /// Undoes [`Self::freeze`], but for a revision that is in force.
    fn abandon(&mut self, before: &Self, role: Option<Role>, is_revised: bool) {
        let back =
            |new: Option<Stack>, old: &Option<Stack>| join(new, old).filter(|_| old.is_some());
        match role {
            Some(Role::Base | Role::Delta) => {
                (self.deleted, self.owed) =
                    (back(self.deleted.take(), &before.deleted), before.owed.clone());
            }
            Some(Role::Changes) => self.changed = back(self.changed.take(), &before.changed),
            _ => {}
        }
        if let Some(frozen) = self.frozen.take_if(|_| !is_revised) {
            self.rows.include(&frozen);
        }
    }
}

impl Underway {
    pub fn is_armed(&self) -> bool {
        self.armed.is_some()
    }

    /// What a crash is to leave of the table that is `now`: without the pass, and with it if its save is
    /// published.
    pub fn fates(&self, mut now: Image) -> (Image, Option<(Intent, Image)>) {
        let published = self.publishing.as_ref().map(|(intent, conclusion)| {
            let mut after = now.clone();
            after
                .shards
                .iter_mut()
                .zip(&conclusion.shards)
                .for_each(|(cold, made)| cold.conclude(made));
            after.values.replace_oldest(self.before.values.len(), &conclusion.values);
            self.describe(&mut after.meta, conclusion);
            (intent.clone(), after)
        });
        for (cold, before) in now.shards.iter_mut().zip(&self.before.shards) {
            cold.abandon(before, self.role, now.meta.revision.is_some());
        }
        (now, published)
    }

    fn describe(&self, meta: &mut Meta, conclusion: &Conclusion) {
        if let Some(&(clock, _)) =
            self.armed.as_ref().filter(|(clock, _)| conclusion.changed || *clock != meta.clock)
        {
            meta.clock = clock;
            meta.restamp();
        }
        meta.revision = None;
        (conclusion.describe)(meta);
    }
}

impl Core {
    /// Freezes the table, which is `before`, for a pass on `clock`.
    pub fn begin_pass(
        &self,
        before: Image,
        role: Option<Role>,
        clock: Clock,
        revision: Option<(Revision, Reviser)>,
    ) {
        self.shards.iter().for_each(|shard| shard.state.lock().cold.freeze(role));
        self.values.iter().for_each(|values| values.set_frozen(before.values.len()));
        let armed = (revision.is_some() || clock != before.meta.clock).then_some((clock, revision));
        self.settings.lock().underway = Some(Underway { before, role, armed, publishing: None });
    }

    /// Brings the pass's day and revision into force. The caller holds the gate exclusively.
    pub fn engage(&self, threads: usize) {
        let settings = &mut *self.settings.lock();
        let Some((clock, revision)) = settings.underway.as_mut().and_then(|pass| pass.armed.take())
        else {
            return;
        };
        self.age(clock.now() - settings.meta.clock.now());
        settings.meta.clock = clock;
        settings.meta.restamp();
        (settings.meta.revision, settings.reviser) = revision.unzip();
        if let Some(reviser) = &settings.reviser {
            let revise = |shard: &Arc<crate::rows::Shard>| {
                shard.state.lock().hot.revise(&**reviser);
                Ok(())
            };
            crate::parallel::map(threads, &self.shards, revise).expect("a revision cannot fail");
        }
    }

    /// Puts what a pass has made in the place of the frozen runs.
    pub fn conclude(&self, conclusion: &Conclusion, threads: usize) -> Option<Underway> {
        let mut settings = self.settings.lock();
        if !conclusion.changed
            && let Some(pass) = &mut settings.underway
        {
            let today = pass.before.meta.clock;
            pass.armed = pass
                .armed
                .take()
                .filter(|(clock, _)| *clock != today)
                .map(|(clock, _)| (clock, None));
        }
        drop(settings);
        self.engage(threads);
        let settings = &mut *self.settings.lock();
        (settings.meta.revision, settings.reviser) = (None, None);
        (conclusion.describe)(&mut settings.meta);
        for (shard, made) in self.shards.iter().zip(&conclusion.shards) {
            shard.state.lock().cold.conclude(made);
        }
        self.values
            .iter()
            .for_each(|values| values.conclude(&conclusion.values, conclusion.changed));
        settings.underway.take()
    }

    /// Ends a pass that has failed.
    pub fn abandon(&self) {
        let settings = &mut *self.settings.lock();
        let Some(Underway { before, role, .. }) = settings.underway.take() else { return };
        for (shard, before) in self.shards.iter().zip(&before.shards) {
            shard.state.lock().cold.abandon(before, role, settings.meta.revision.is_some());
        }
        self.values.iter().for_each(|values| values.set_frozen(0));
    }
}
