//! Tests for an accessor of your own: one call checks its contract, alone and in a real store.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use emberkv_api::kit::proptest::prelude::*;
use emberkv_api::kit::{self, for_all, rebuilt};
pub use emberkv_api::kit::{fuzz_accessor, fuzz_row_accessor, proptest};
use emberkv_api::{Bytes, Entry, Verdict};

use crate::{Accessor, Pass, Result, RowAccessor, RowTable, Store};

/// Each case opens stores, so there are few.
const STORE_CASES: u32 = 8;

fn open(dir: &std::path::Path) -> Result<Store> {
    Store::options().memory(8 << 20).threads(1).open(dir)
}

/// Checks the accessor of a keyed table: that `values` come back, that no bytes make it panic, and
/// that a table gives the same answers as a plain map from either tier, before and after a shrink.
///
/// # Panics
/// With the smallest input on which it breaks its contract.
pub fn check_accessor<A, S>(accessor: A, values: S)
where
    A: Accessor<Input: PartialEq + Debug, Value: Borrow<A::Input>>,
    S: Strategy<Value: Borrow<A::Input>>,
{
    kit::check_accessor(&accessor, &values);
    for_all(STORE_CASES, &prop::collection::vec((any::<u8>(), values), 1..60), |puts| {
        let (dir, mut model) = (tempfile::tempdir()?, BTreeMap::new());
        let mut table = open(dir.path())?.table("kit", rebuilt(&accessor))?;
        for (key, value) in &puts {
            table.put([*key], value.borrow())?;
            model.insert([*key], Bytes::from(accessor.encode(value.borrow())?.into_owned()));
        }
        for stage in ["hot", "cold", "shrunk"] {
            for key in (0..=u8::MAX).map(|key| [key]) {
                let [found, expected] = [
                    table.get(key)?,
                    model.get(&key).map(|bytes| accessor.decode(bytes.clone())).transpose()?,
                ];
                let [found, expected] =
                    [&found, &expected].map(|value| value.as_ref().map(Borrow::<A::Input>::borrow));
                prop_assert_eq!(found, expected, "a {} value differs from the model", stage);
            }
            if stage == "hot" {
                drop(table);
                table = open(dir.path())?.table("kit", rebuilt(&accessor))?;
                continue;
            }
            table.compact(Pass::new().shrink())?;
            for (key, value) in std::mem::take(&mut model) {
                let mut rewritten = Vec::new();
                match accessor.shrink(&Entry::new(&key, &value, Duration::ZERO), &mut rewritten)? {
                    Verdict::Keep => model.insert(key, value),
                    Verdict::Rewrite => model.insert(key, rewritten.into()),
                    Verdict::Drop => None,
                };
            }
        }
        Ok(())
    });
}

/// Checks the accessor of a row table on `pushes`, each of its push width: that it keeps to its
/// widths, that no finite push makes it panic, and that rows end up the same whether they stay in
/// memory or go to disk between pushes and shrinks.
///
/// # Panics
/// With the smallest input on which it breaks its contract.
pub fn check_row_accessor<A: RowAccessor>(accessor: A, pushes: impl Strategy<Value = Vec<f32>>) {
    kit::check_row_accessor(&accessor, &pushes);
    let batch = prop::collection::vec((0..8u64, pushes), 1..30);
    for_all(STORE_CASES, &prop::collection::vec(batch, 1..4), |batches| {
        let run = |reopens: bool| -> Result<Vec<Option<Vec<u32>>>> {
            let dir = tempfile::tempdir().expect("a temporary directory");
            let reopen = |table: Option<RowTable<A>>| match table.filter(|_| !reopens) {
                Some(table) => Ok(table),
                None => open(dir.path())?.row_table("kit", rebuilt(&accessor)),
            };
            let mut table = reopen(None)?;
            for (day, batch) in (0..).zip(&batches) {
                let (keys, values): (Vec<_>, Vec<_>) = batch.iter().cloned().unzip();
                table.push(&keys, &values.concat())?;
                table = reopen(Some(table))?;
                table.compact(Pass::new().force_day(day).shrink())?;
            }
            let bits = |row: Vec<f32>| row.into_iter().map(f32::to_bits).collect();
            Ok(table
                .get_rows(&Vec::from_iter(0..8))?
                .into_iter()
                .map(|row| row.map(bits))
                .collect())
        };
        prop_assert_eq!(run(false)?, run(true)?, "hot and cold rows differ");
        Ok(())
    });
}
