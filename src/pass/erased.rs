//! Passes over a table whose accessor's type the caller does not know, as in a policy or a request.

use emberkv_api::{Accessor, Configured, Error, Raw, Result, Role, RowAccessor, SaveKind, Survey};

use super::{Pass, Plan, Report, Watch};
use crate::store::Shared;
use crate::table::Core;

#[derive(Clone, Copy)]
pub(crate) struct Erased {
    pub role_of: fn(&str) -> Result<Role>,
    /// Fails if a save of the plan could not be written as it says.
    pub check_output: fn(&Shared, &Core, &Plan<String>) -> Result<()>,
    pub compact: fn(&Shared, &Core, Pass<'_, String>) -> Result<Report>,
    pub survey: fn(&Shared, &Core, Watch<'_>) -> Result<Option<Survey>>,
    pub settle: fn(&Shared, &Core, Watch<'_>) -> Result<()>,
}

impl Erased {
    pub fn of_rows<A: RowAccessor>() -> Self {
        Self {
            role_of: |name| Ok(A::Save::parse(name)?.role()),
            check_output: super::rows::check_output::<A>,
            compact: |store, table, pass| super::over_rows::<A>(store, table, pass.parsed()?),
            survey: |store, table, watch| super::survey::<A>(store, table, watch).map(Some),
            settle: super::rows::settle::<A>,
        }
    }

    pub fn of_values<A: Accessor>() -> Self {
        Self {
            role_of: |name| Ok(A::Save::parse(name)?.role()),
            check_output: |_, _, plan| super::values::check_output(&plan.output),
            compact: |store, table, pass| super::over_values::<A>(store, table, pass.parsed()?),
            survey: |_, _, _| Ok(None),
            settle: |_, _, _| Ok(()),
        }
    }

    fn builtin(accessor: &str) -> Option<Self> {
        Some(match accessor {
            Raw::NAME => Self::of_values::<Raw>(),
            crate::lineage::Entries::NAME => Self::of_values::<crate::lineage::Entries>(),
            #[cfg(feature = "cli")]
            <crate::Typed<rmpv::Value>>::NAME => Self::of_values::<crate::Typed<rmpv::Value>>(),
            #[cfg(feature = "ctr")]
            crate::Ctr::NAME => Self::of_rows::<crate::Ctr>(),
            #[cfg(feature = "ctr")]
            crate::Embedding::NAME => Self::of_rows::<crate::Embedding>(),
            #[cfg(feature = "matrix")]
            <crate::matrix::Blocks<crate::Matrix>>::NAME => {
                Self::of_values::<crate::matrix::Blocks<crate::Matrix>>()
            }
            #[cfg(feature = "frame")]
            <crate::matrix::Blocks<crate::frame::Frame>>::NAME => {
                Self::of_values::<crate::matrix::Blocks<crate::frame::Frame>>()
            }
            _ => return None,
        })
    }
}

impl Core {
    /// An accessor that is not built in is known once the table has been opened with it.
    pub fn erased(&self) -> Result<Erased> {
        let accessor = self.settings.lock().meta.accessor.clone();
        self.opened_as.get().copied().or_else(|| Erased::builtin(&accessor)).ok_or_else(|| {
            Error::NotFound(format!(
                "table `{}` has the {accessor} accessor, which this program lacks or has not opened it with",
                self.name
            ))
        })
    }

    /// Makes the count of rows exact, unless a pass is under way.
    pub fn recount(&self, store: &Shared) -> Result<()> {
        let may_drop = self.settings.lock().unsettled().is_some_and(|revision| revision.shrink);
        if may_drop { self.settle_if_idle(store) } else { Ok(()) }
    }

    /// Settles what a failed pass has left, unless another pass is under way.
    pub fn settle_if_idle(&self, store: &Shared) -> Result<()> {
        let turn = self.passing.try_lock().filter(|_| self.settings.lock().unsettled().is_some());
        match turn.and_then(|turn| Some((turn, self.erased().ok()?))) {
            Some((_turn, erased)) => {
                self.is_cancelled.store(false, std::sync::atomic::Ordering::Relaxed);
                (erased.settle)(store, self, Watch::default())
            }
            None => Ok(()),
        }
    }
}
