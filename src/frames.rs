//! Frames in a store, and encodings that are cached column by column.

use std::time::{Duration, Instant};

use emberkv_api::{Result, Value};
use emberkv_frame::{Encoder, Encoding, Frame, Input, Plan, Spec, Work};

use crate::lineage::{Digest, Item, Lookup};
use crate::{BlockTable, Cache, Matrix, Store, Traced};

impl Store {
    /// Opens or creates the table of frames `name`.
    pub fn frames(&self, name: &str) -> Result<BlockTable<Frame>> {
        self.blocks(name)
    }
}

fn text(value: impl std::fmt::Display) -> Item {
    Item::literal(value, "STRING")
}

/// The lineage of each column's cells.
fn sources(input: &Input, plan: &Plan) -> Vec<Item> {
    match input {
        Input::Frame(frame) => frame
            .columns()
            .iter()
            .map(|column| Item::creation("content", &[&Digest(column.digest())]))
            .collect(),
        Input::File(source) => {
            let file = Cache::file_item(source);
            (1..=plan.cols())
                .map(|col| Item::instruction("column", [file.clone(), Item::literal(col, "INT64")]))
                .collect()
        }
    }
}

/// The keys of what is learnt about one column: its staged cells, and its metadata.
struct Keys {
    staged: Item,
    metadata: Item,
}

impl Cache {
    /// Encodes `input` as `spec` says. Whatever was learnt before about a column with the same cells and
    /// the same step is reused. The matrix is held in memory, and traced.
    pub fn encode(
        &self,
        input: &Input,
        spec: &Spec,
        sparse: Option<bool>,
    ) -> Result<(Traced, Encoder)> {
        loop {
            let (input, plan) = Encoding::plan(input, spec)?;
            if let Some(encoded) = self.encode_unless_changed(input, plan, sparse)? {
                return Ok(encoded);
            }
        }
    }

    /// Nothing if a file changed while it was being read.
    fn encode_unless_changed(
        &self,
        input: Input,
        plan: Plan,
        sparse: Option<bool>,
    ) -> Result<Option<(Traced, Encoder)>> {
        let (start, columns) = (Instant::now(), sources(&input, &plan));
        let output = |number: usize, col: usize| {
            Item::instruction(
                &format!("transformencode{number}"),
                [columns[col].clone(), text(plan.learning(col))],
            )
        };
        let keys: Vec<_> = (0..plan.cols())
            .map(|col| Keys { staged: output(0, col), metadata: output(1, col) })
            .collect();
        let steps = keys
            .iter()
            .enumerate()
            .flat_map(|(col, keys)| [keys.staged.clone(), text(plan.step(col))]);
        let whole = Item::instruction("transformapply", steps.chain([text(format!("{sparse:?}"))]));

        let found = self.claim::<Matrix>((&whole).into(), &|| Ok(()))?;
        let mut metadata = self.find_all::<Frame>(keys.iter().map(|keys| &keys.metadata))?;
        let mut staged = match found {
            Lookup::Hit(_) => Vec::new(),
            Lookup::Miss(_) => self.find_all::<Matrix>(keys.iter().map(|keys| &keys.staged))?,
        };
        let lacking: Vec<_> = (0..plan.cols())
            .filter(|&col| metadata[col].is_none() || staged.get(col).is_some_and(Option::is_none))
            .collect();
        if !lacking.is_empty() {
            let mut work = Work::default();
            work.threads = self.threads();
            let encoding =
                Encoding::learn_columns(input.clone(), plan.clone(), lacking.clone(), work)?;
            if matches!(input, Input::File(_)) && sources(&input, &plan) != columns {
                return Ok(None);
            }
            staged.resize(plan.cols(), None);
            // Without any one column's metadata, all of a file has to be read again.
            let cost = start.elapsed();
            for (&col, cells) in lacking.iter().zip(encoding.staged()?) {
                self.keep(
                    &keys[col].metadata,
                    metadata[col].insert(encoding.encoder().metadata_of(col..col + 1)?),
                    cost,
                )?;
                self.keep(
                    &keys[col].staged,
                    staged[col].insert(cells),
                    cost / lacking.len() as u32,
                )?;
            }
        }
        let metadata: Vec<_> = metadata
            .iter()
            .flatten()
            .map(|frame| (&frame.fields()[0], &frame.columns()[0]))
            .collect();
        let encoder = Encoder::of_columns(plan, &metadata)?;
        let matrix = match found {
            Lookup::Hit(hit) => hit.value,
            Lookup::Miss(claim) => {
                let matrix = encoder.assemble(
                    &Vec::from_iter(staged.into_iter().flatten()),
                    sparse,
                    self.threads(),
                )?;
                claim.fill(&matrix, &whole, start.elapsed()).map(|_| matrix)?
            }
        };
        Ok(Some((self.given(whole, matrix), encoder)))
    }

    fn find_all<'a, V: Value>(
        &self,
        items: impl Iterator<Item = &'a Item>,
    ) -> Result<Vec<Option<V>>> {
        items.map(|item| Ok(self.find(item.into())?.map(|hit| hit.value))).collect()
    }

    fn keep<V: Value>(&self, item: &Item, value: &V, cost: Duration) -> Result<()> {
        match self.claim::<V>(item.into(), &|| Ok(()))? {
            Lookup::Miss(claim) => claim.fill(value, item, cost).map(drop),
            Lookup::Hit(_) => Ok(()),
        }
    }
}
