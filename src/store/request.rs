//! What another process can ask of a store's owner. The command line does the same when it is the owner.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

use emberkv_api::{Configured, Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Shared, Store};
use crate::lineage::Entries;
use crate::pass::{Plan, Watch};
use crate::table::Core;
use crate::{Cache, Pass, PassPolicy, Report};

/// Where there is no table, all are meant.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Request {
    /// Gives each table's name and report.
    Compact {
        table: Option<String>,
        plan: Plan<String>,
        disk: Option<u64>,
    },
    /// Gives the names of the tables that had a pass under way.
    Cancel {
        table: Option<String>,
    },
    /// Gives the store's figures, the survey of each table and the tags.
    Stats {
        brief: bool,
    },
    Snapshot {
        to: PathBuf,
    },
    /// Sets or removes a policy if there is a `change`. Gives the table's policies.
    Policy {
        table: String,
        change: Option<(String, Option<PassPolicy<String>>)>,
    },
}

impl Request {
    /// Makes it mean the same in a process with another working directory.
    #[cfg(feature = "cli")]
    pub fn anchor(&mut self) -> Result<()> {
        match self {
            Self::Compact { plan, .. }
            | Self::Policy { change: Some((_, Some(PassPolicy { plan, .. }))), .. } => {
                plan.anchor()
            }
            Self::Snapshot { to } => {
                emberkv_api::AtPath::at(std::path::absolute(&to), to).map(|full| *to = full)
            }
            _ => Ok(()),
        }
    }

    pub fn serve(self, store: &Store, watch: Watch<'_>) -> Result<Value> {
        let shared = store.shared();
        let chosen = |name: Option<String>| {
            name.map_or(Ok(shared.all_tables()), |name| Ok(vec![shared.table(&name)?]))
        };
        Ok(match self {
            Self::Compact { table, plan, disk } => {
                let tables = chosen(table)?;
                // Each table is a pass of its own, so a save that one of them lacks must stop the first.
                for table in &tables {
                    let role_of = table.erased()?.role_of;
                    let blame =
                        |cause| Error::bad_input(format!("table `{}`: {cause}", table.name));
                    plan.save.as_ref().map(|(kind, _)| role_of(kind).map_err(blame)).transpose()?;
                }
                let compact = |table: &std::sync::Arc<Core>| {
                    let mut plan = plan.clone();
                    plan.save
                        .iter_mut()
                        .filter(|_| tables.len() > 1)
                        .for_each(|(_, to)| to.push(&table.name));
                    let (pass, name) = (Pass::of(plan, watch), table.name.clone());
                    Ok(match table.meta().accessor == Entries::NAME {
                        true => (name, store.cache(&table.name)?.compact_within(disk, pass)?),
                        false => (name, (table.erased()?.compact)(shared, table, pass)?),
                    })
                };
                json!(tables.iter().map(compact).collect::<Result<Vec<_>>>()?)
            }
            Self::Cancel { table } => {
                let busy = chosen(table)?.into_iter().filter(|table| table.cancel_pass());
                busy.map(|table| table.name.clone()).collect()
            }
            Self::Stats { brief } => {
                let stats = store.stats()?;
                let survey = |name: &str| match shared
                    .table(name)
                    .and_then(|table| Ok((table.erased()?, table)))
                {
                    Ok((erased, table)) if !brief => (erased.survey)(shared, &table, watch),
                    _ => Ok(None),
                };
                let surveys: Vec<_> =
                    stats.tables.iter().map(|table| survey(&table.name)).collect::<Result<_>>()?;
                json!([stats, surveys, Store::tags_of(&shared.dir)?])
            }
            Self::Snapshot { to } => store.snapshot(to).map(|()| Value::Null)?,
            Self::Policy { table, change } => {
                let table = shared.table(&table)?;
                change
                    .map(|(name, policy)| shared.set_policy(&table, &name, policy))
                    .transpose()?;
                json!(shared.policies(&table))
            }
        })
    }
}

impl Core {
    /// Returns whether a pass was under way.
    pub fn cancel_pass(&self) -> bool {
        self.is_cancelled.store(true, Relaxed);
        self.passing.is_locked()
    }
}

impl Cache {
    /// A pass, after setting the `disk` budget if there is one.
    pub(crate) fn compact_within(
        &self,
        disk: Option<u64>,
        pass: Pass<'_, String>,
    ) -> Result<Report> {
        let pass = pass.parsed()?;
        disk.map(|bytes| self.set_disk_budget(bytes)).transpose()?;
        self.compact(pass)
    }
}

impl Shared {
    pub(super) fn policies(
        &self,
        table: &Core,
    ) -> std::collections::BTreeMap<String, crate::StoredPolicy> {
        let mut policies = table.meta().policies;
        for stored in policies.values_mut().filter(|stored| stored.store != self.dir) {
            stored.last_error = Some(format!(
                "it was set on {}; set it again to run it here",
                stored.store.display()
            ));
        }
        policies
    }
}
