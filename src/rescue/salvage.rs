//! Saving what is whole of a table with damaged runs.
//!
//! Runs are taken newest first. A damaged part puts its range of keys in doubt, and older runs then give
//! nothing for that range.

use std::ops::{Bound, RangeInclusive};
use std::sync::Arc;

use emberkv_api::Result;

use super::assembly::Assembly;
use super::check::unless_damaged;
use super::repair::Loss;
use crate::cold::files::Files;
use crate::cold::{self, Run, RunRecord, RunWriter, Shape, Stack};
use crate::keyed::{self, ValueRun, ValueWriter};
use crate::table::{Cold, Image, ImageRecord};

pub(super) struct Salvage<'a> {
    pub old: &'a Arc<Files>,
    pub new: &'a Arc<Files>,
    pub assembly: &'a Assembly,
    pub loss: &'a mut Loss,
}

fn if_whole<T>(outcome: Result<T>) -> Result<Option<T>> {
    unless_damaged(outcome, |_, _| ())
}

impl Salvage<'_> {
    pub fn table(mut self, damaged: &ImageRecord) -> Result<ImageRecord> {
        let (mut meta, shape) =
            (damaged.meta.clone(), Shape::new(&damaged.meta.widths, damaged.meta.typical_head));
        let shards: Vec<_> =
            damaged.shards.iter().map(|cold| self.shard(cold, &shape)).collect::<Result<_>>()?;
        self.loss.kept = shards.iter().map(|cold| cold.len).sum();
        let before: u64 = damaged.shards.iter().map(|cold| cold.len).sum();
        // A shrink that is in force has yet to count the rows that it drops.
        let is_counted = meta.revision.as_ref().is_none_or(|revision| !revision.shrink);
        self.loss.lost_rows = (!shards.is_empty() && is_counted).then(|| before - self.loss.kept);
        // To those who follow its saves, it is another table.
        let was_followed = meta.last_delta.is_some()
            || meta.revision.as_ref().is_some_and(|revision| revision.save.is_some());
        (meta.id, meta.last_delta, meta.last_changes, meta.needs_base) =
            (crate::process::random_id(), None, None, was_followed);
        meta.restamp();
        let image = Image { meta, shards, values: self.values(&damaged.values)? };
        image.files().for_each(|(_, file)| file.set_listed(true));
        Ok(image.record())
    }

    /// Frozen rows stay apart, since they have yet to be revised. Each key ends up in one run.
    fn shard(&self, cold: &Cold<Vec<RunRecord>>, shape: &Shape) -> Result<Cold> {
        let mut doubtful = Vec::new();
        let young = self.rows(&cold.rows, &mut doubtful, shape)?;
        let frozen = self.rows(cold.frozen.as_deref().unwrap_or_default(), &mut doubtful, shape)?;
        let mut merge = cold::Merge::new(&[&young[..], &frozen].concat(), shape)?;
        let mut writers = [(); 2].map(|()| RunWriter::new(Some(self.new), shape));
        while let Some((record, depth)) = merge.next_with_depth()? {
            if record.kind != cold::TOMBSTONE {
                writers[usize::from(depth >= young.len())].copy(record)?;
            }
        }
        let [rows, frozen] =
            writers.map(|writer| writer.finish().map(|(run, _)| Stack::from_iter(run)));
        let saved = Cold {
            rows: rows?,
            frozen: cold.frozen.is_some().then_some(frozen?),
            ..Cold::default()
        };
        Ok(Cold { len: saved.all_rows().records(), ..saved })
    }

    /// What is whole of each run, and not in doubt.
    fn rows(
        &self,
        runs: &[RunRecord],
        doubtful: &mut Vec<RangeInclusive<u64>>,
        shape: &Shape,
    ) -> Result<Vec<Arc<Run>>> {
        let mut saved = Vec::new();
        for &record in runs {
            let Some(run) =
                if_whole(self.old.open(record.id).and_then(|file| Run::open(file, record)))?
            else {
                doubtful.push(0..=u64::MAX);
                break;
            };
            let (mut writer, newer) = (RunWriter::new(Some(self.new), shape), doubtful.len());
            for (group, hashes) in run.hash_ranges().enumerate() {
                let (mut rows, mut next) =
                    (if_whole(cold::Merge::of_group(&run, group, shape))?, *hashes.start());
                let is_whole = loop {
                    match rows.as_mut().map(|rows| if_whole(rows.next())).transpose()?.flatten() {
                        Some(Some(row)) => {
                            next = row.hash.saturating_add(1);
                            if !doubtful[..newer].iter().any(|range| range.contains(&row.hash)) {
                                writer.copy(row)?;
                            }
                        }
                        end => break end.is_some(),
                    }
                };
                doubtful.extend((!is_whole).then_some(next..=*hashes.end()));
            }
            saved.extend(writer.finish()?.0);
        }
        Ok(saved)
    }

    fn values(&mut self, runs: &[RunRecord]) -> Result<Stack<ValueRun>> {
        let (doubtful, mut saved) = (&mut self.loss.lost_ranges, Vec::new());
        for &record in runs {
            let Some(run) = if_whole(ValueRun::open(record, self.old))? else {
                *doubtful = vec![(Vec::new(), None)];
                break;
            };
            let (mut writer, newer, mut next) =
                (ValueWriter::new(Some(self.new)), doubtful.len(), Some(Vec::new()));
            while let Some(mut from) = next.take() {
                for item in Arc::clone(&run).items_near(Bound::Included(&from.clone())) {
                    let Some(item) = if_whole(item)? else {
                        next = run.floor_after(&from);
                        doubtful.push((from, next.clone()));
                        break;
                    };
                    let covers = |(start, end): &(Vec<u8>, Option<Vec<u8>>)| {
                        **start <= *item.key() && end.as_ref().is_none_or(|end| *item.key() < **end)
                    };
                    if !doubtful[..newer].iter().any(covers) {
                        writer.add(&item)?;
                    }
                    from = [item.key(), &[0]].concat();
                }
            }
            saved.extend(writer.finish()?.0);
        }
        let mut writer = ValueWriter::new(Some(self.new));
        for item in keyed::Merge::of_runs(&saved)? {
            let item = item?;
            if if_whole(item.blob.as_ref().map_or(Ok(()), |blob| blob.verify()))?.is_none() {
                self.loss.lost_keys.push(item.key().to_vec());
            } else if !item.is_tombstone {
                item.blob.iter().try_for_each(|blob| self.assembly.take(&blob.file.path))?;
                writer.add(&item)?;
                self.loss.kept += 1;
            }
        }
        Ok(writer.finish()?.0.into_iter().collect())
    }
}
