//! CTR rows on their way to and from files.

use emberkv_api::{Clock, Role, RowAccessor, SaveKind};

use crate::filed::{Columns, Filed, Folder, check_age, check_finite};
use crate::layout::{CLICK, DELTA_SCORE, EMBED_W, SHOW, SLOT, decoded};
use crate::{Ctr, Save};

impl Filed for Ctr {
    fn folder(&self) -> Folder {
        let s = &self.settings;
        Folder { table_id: s.table_id, shards: s.shard_num, compress: s.compress_in_save }
    }

    fn columns(&self) -> Columns {
        Columns {
            numbers: vec![
                ("show", decoded::SHOW),
                ("click", decoded::CLICK),
                ("embed_w", decoded::EMBED_W),
            ],
            weights: "embedx_w",
            scales: "embedx_scale",
            // A decoded row has one word fewer than a stored one.
            weights_at: self.short - 1,
            dim: self.dim(),
            dim_option: "embedx_dim",
            lens: [self.short - 1, self.extended - 1],
        }
    }

    fn view(&self, kind: Save, row: &[f32], clock: Clock, out: &mut Vec<f32>) {
        let for_serving = !matches!(kind.role(), Role::Whole | Role::Changes);
        let cut = for_serving && self.row_score(row, clock) < self.settings.embedx_threshold;
        out.clear();
        self.decode(if cut { &row[..self.short] } else { row }, clock, out);
        if kind == Save::Base {
            out[decoded::DELTA_SCORE] = 0.0;
        }
    }

    fn store(
        &self,
        values: &[f32],
        decayed: bool,
        clock: Clock,
        row: &mut Vec<f32>,
    ) -> Result<(), String> {
        check_finite(values)?;
        if values[decoded::SHOW] < 0.0 || values[decoded::CLICK] < 0.0 {
            return Err("show or click is negative".to_owned());
        }
        check_age(values[decoded::AGE])?;
        row.clear();
        row.resize(EMBED_W, 0.0);
        row.extend_from_slice(&values[decoded::EMBED_W..]);
        (row[SLOT], row[DELTA_SCORE]) = (values[decoded::SLOT], values[decoded::DELTA_SCORE]);
        (row[SHOW], row[CLICK]) = (values[decoded::SHOW], values[decoded::CLICK]);
        self.calendar.date(row, values[decoded::AGE], decayed, clock);
        Ok(())
    }

    fn untrained(&self) -> Vec<f32> {
        let (mut row, mut values) = (vec![0.0; self.extended], Vec::new());
        self.create(0, &mut row[..self.short], Clock::default());
        self.settings.embedx_sgd.start(&mut row[self.short + self.dim()..]);
        self.decode(&row, Clock::default(), &mut values);
        values
    }

    fn as_ctr(&self) -> Option<&Ctr> {
        Some(self)
    }
}
