//! The kinds of save of an embedding table, and its rows as files hold them.

use emberkv_api::{Clock, Result, Role, RowAccessor, SaveKind, choose};

use super::Embedding;
use crate::ageing::days_ago;
use crate::filed::{Columns, Filed, Folder, check_age, check_finite};

/// Enough files for the threads of an import to share.
const TEXT_PARTS: u32 = 16;

/// Which rows a save holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Save {
    /// Every row.
    Checkpoint,
    /// Exactly the rows changed, and the keys deleted, since the last such save.
    Changes,
}

impl Save {
    pub(super) fn as_ctr(self) -> crate::Save {
        match self {
            Self::Checkpoint => crate::Save::Checkpoint,
            Self::Changes => crate::Save::Changes,
        }
    }
}

impl SaveKind for Save {
    fn parse(name: &str) -> Result<Self> {
        choose("save", name, [Self::Checkpoint, Self::Changes].map(|kind| (kind.name(), kind)))
    }

    fn name(&self) -> &'static str {
        self.as_ctr().name()
    }

    fn role(&self) -> Role {
        self.as_ctr().role()
    }

    fn whole() -> Option<Self> {
        Some(Self::Checkpoint)
    }
}

impl Filed for Embedding {
    fn folder(&self) -> Folder {
        Folder { table_id: 0, shards: TEXT_PARTS, compress: false }
    }

    fn columns(&self) -> Columns {
        Columns {
            numbers: vec![("count", self.dim())],
            weights: "weight",
            scales: "weight_scale",
            weights_at: 0,
            dim: self.dim(),
            dim_option: "dim",
            lens: [self.dim(), self.width()],
        }
    }

    fn view(&self, _kind: crate::Save, row: &[f32], clock: Clock, out: &mut Vec<f32>) {
        out.clear();
        self.decode(row, clock, out);
    }

    fn store(
        &self,
        values: &[f32],
        _: bool,
        clock: Clock,
        row: &mut Vec<f32>,
    ) -> Result<(), String> {
        check_finite(values)?;
        let (weights, rest) = values.split_at(self.dim());
        let (&[count, age], state) = rest.split_first_chunk().unwrap_or((&[0.0; 2], &[]));
        check_age(age)?;
        if count < 0.0 || self.optimizer.squares(state).iter().any(|&square| square < 0.0) {
            return Err("the count or a sum of squares is negative".to_owned());
        }
        row.clear();
        row.extend([days_ago(age as i32, clock), count]);
        row.extend_from_slice(weights);
        row.extend_from_slice(state);
        row.resize(self.width(), self.optimizer.first_state);
        Ok(())
    }

    fn untrained(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.dim() + 2];
        values.resize(self.width(), self.optimizer.first_state);
        values
    }
}
