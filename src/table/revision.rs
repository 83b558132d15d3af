//! What a pass does to each row, in a form that can be stored and applied to a row when it is read.
//!
//! A pass counts as made at the moment when it froze its table. So the first write beside it brings its
//! revision into force: every hot row is revised at once, and a frozen row whenever it is read.

use std::sync::Arc;

use emberkv_api::{Clock, Options, Result, Role, RowAccessor, SaveKind, Verdict};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Revision {
    pub shrink: bool,
    /// The kind of save, if it is one that may change rows.
    pub save: Option<String>,
    /// The table's, when it was frozen.
    pub options: Options,
    pub clock: Clock,
}

/// Revises a row. False means that it is dropped.
pub(crate) type Reviser = Arc<dyn Fn(&mut [f32]) -> bool + Send + Sync>;

/// A revision with its accessor.
pub(crate) struct Effects<A: RowAccessor> {
    pub accessor: Arc<A>,
    pub clock: Clock,
    pub shrink: bool,
    pub save: Option<A::Save>,
}

pub(crate) fn may_change_rows<S: SaveKind>(kind: &S) -> bool {
    let is_export = S::whole().is_some_and(|whole| whole.name() == kind.name());
    !is_export && !matches!(kind.role(), Role::Changes | Role::Extract)
}

impl Revision {
    pub fn is_empty(&self) -> bool {
        !self.shrink && self.save.is_none()
    }

    pub fn effects<A: RowAccessor>(&self) -> Result<Effects<A>> {
        Ok(Effects {
            accessor: Arc::new(A::from_options(&self.options)?),
            clock: self.clock,
            shrink: self.shrink,
            save: self.save.as_deref().map(A::Save::parse).transpose()?,
        })
    }

    pub fn reviser<A: RowAccessor>(&self) -> Result<Reviser> {
        let effects = self.effects::<A>()?;
        Ok(Arc::new(move |row| effects.apply(row)))
    }
}

impl<A: RowAccessor> Effects<A> {
    pub fn none(accessor: Arc<A>, clock: Clock) -> Self {
        Self { accessor, clock, shrink: false, save: None }
    }

    #[inline(always)]
    pub fn judge(&self, row: &mut [f32]) -> Verdict {
        if self.shrink { self.accessor.shrink(row, self.clock) } else { Verdict::Keep }
    }

    fn apply(&self, row: &mut [f32]) -> bool {
        let kept = self.judge(row) != Verdict::Drop;
        if let Some(kind) = self.save.as_ref().filter(|_| kept) {
            let saved = self.accessor.saves(kind, row, self.clock);
            self.accessor.after_save(kind, row, saved);
        }
        kept
    }
}
