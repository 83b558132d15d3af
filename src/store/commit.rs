//! The catalog, and the order of steps that makes a commit durable.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use emberkv_api::{Error, Result};
use serde::{Deserialize, Serialize};

use super::Shared;
use super::directory::Lock;
use crate::cold::files::{StoredFile, sync_each};
use crate::cold::ledger::{Commit, Ledger};
use crate::pass::Intent;
use crate::sync::{MappedMutexGuard, MutexGuard};
use crate::table::ImageRecord;

/// All that a commit records.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Catalog {
    pub next_run: u64,
    pub tables: BTreeMap<String, TableRecord>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TableRecord {
    pub image: ImageRecord,
    /// A save that may or may not have been published, and the table if it was.
    pub intent: Option<(Intent, ImageRecord)>,
}

pub(super) struct Committer {
    pub ledger: Ledger,
    /// The files that the last commit lists, which must outlive it.
    pub listed: HashMap<u64, Arc<StoredFile>>,
    /// Last, so that sled is closed before another owner can come in.
    pub _lock: Lock,
}

impl Catalog {
    pub fn parse(Commit(number, catalog): &Commit, dir: &std::path::Path) -> Result<Self> {
        if *number == 0 {
            return Ok(Self::default());
        }
        serde_json::from_slice(catalog)
            .map_err(|cause| Error::corrupt(dir, format!("its catalog cannot be read: {cause}")))
    }
}

impl Shared {
    pub fn commit(&self) -> Result<()> {
        self.check_process()?;
        if self.read_only { Ok(()) } else { self.commit_with(&mut *self.committer()?) }
    }

    pub(super) fn committer(&self) -> Result<MappedMutexGuard<'_, Committer>> {
        MutexGuard::try_map(self.committer.lock(), Option::as_mut)
            .map_err(|_| self.unusable("is closed"))
    }

    pub(super) fn commit_with(&self, committer: &mut Committer) -> Result<()> {
        self.check_poison()?;
        let start = std::time::Instant::now();
        // Most changes are written out first, so that batches then wait only for the rest.
        self.all_tables().iter().try_for_each(|table| table.flush(self.threads).map(drop))?;
        let (catalog, files) = self.cut()?;
        self.wake_merger();
        let catalog = serde_json::to_vec(&catalog).expect("a catalog is plain data");
        if catalog == committer.ledger.last().1 {
            return Ok(());
        }
        self.all_or_poison(|| {
            let new: Vec<_> = files.values().filter(|file| !file.is_listed()).collect();
            sync_each(&Vec::from_iter(new.iter().map(|file| file.path.clone())), |_| Ok(()))?;
            self.files.sync_names(&new)?;
            // From here the commit may be the one that the next open finds, even if it fails.
            new.iter().for_each(|file| file.set_listed(true));
            committer.ledger.commit(catalog)
        })?;
        for (id, file) in std::mem::replace(&mut committer.listed, files) {
            file.set_listed(committer.listed.contains_key(&id));
        }
        self.counters.commits.add(start.elapsed());
        tracing::debug!(store = %self.dir.display(), number = committer.ledger.last().0, "committed");
        Ok(())
    }

    /// Every table at one moment between batches, and the files that hold them.
    fn cut(&self) -> Result<(Catalog, HashMap<u64, Arc<StoredFile>>)> {
        let _gate = self.gate.write();
        // A batch that failed half way has poisoned the store before leaving the gate.
        self.check_poison()?;
        let (mut tables, mut files) = (BTreeMap::new(), HashMap::new());
        for table in self.all_tables() {
            let now = table.flush(self.threads)?;
            let (image, intent) = match &table.settings.lock().underway {
                Some(pass) => pass.fates(now),
                None => (now, None),
            };
            files.extend(image.files().chain(intent.iter().flat_map(|(_, after)| after.files())));
            let intent = intent.map(|(intent, after)| (intent, after.record()));
            tables.insert(table.name.clone(), TableRecord { image: image.record(), intent });
        }
        Ok((Catalog { next_run: self.files.next_id(), tables }, files))
    }
}
