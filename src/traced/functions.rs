//! Reusing a whole call of a function of traced matrices.

use std::time::{Duration, Instant};

use emberkv_api::{Error, Result};

use super::{Reuse, Traced};
use crate::Cache;
use crate::lineage::{Item, Key, Level};

impl Cache {
    /// The outputs of `body`, which is skipped if all of them are cached.
    ///
    /// `body` must depend only on `arguments`; give scalars as [`Item::literal`]s. Change `version`
    /// whenever it changes. The outputs have the lineage that `body` gave them, skipped or not.
    pub fn call<const N: usize>(
        &self,
        function: &str,
        version: &str,
        arguments: &[&Item],
        body: impl FnOnce() -> Result<[Traced; N]>,
    ) -> Result<[Traced; N]> {
        if !matches!(self.reuse, Reuse::MultiLevel | Reuse::Hybrid) {
            return body();
        }
        let arguments: Vec<_> = arguments.iter().copied().cloned().collect();
        let keys: [_; N] = std::array::from_fn(|output| {
            Key::at(Level::Function, Item::call(function, version, output, &arguments).digest())
        });
        if keys
            .iter()
            .try_fold(true, |all, key| Ok::<_, Error>(all && self.cost_of(key.digest)?.is_some()))?
        {
            let found = keys.iter().filter_map(|&key| self.find_output(key).transpose());
            if let Ok(outputs) = found.collect::<Result<Vec<_>>>()?.try_into() {
                return Ok(outputs);
            }
        }
        let (start, outputs) = (Instant::now(), body()?);
        self.keep_outputs(&keys, &outputs, start.elapsed(), &|| Ok(())).map(|()| outputs)
    }

    /// What [`Self::keep_outputs`] stored under `key`.
    pub fn find_output(&self, key: Key) -> Result<Option<Traced>> {
        let Some(hit) = self.find(key)? else { return Ok(None) };
        Ok(hit.origin()?.map(|item| self.given(item, hit.value)))
    }

    /// Computes the outputs of a call that has taken `cost` so far, and makes `keys` their aliases.
    pub fn keep_outputs(
        &self,
        keys: &[Key],
        outputs: &[Traced],
        cost: Duration,
        carry_on: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let start = Instant::now();
        let values: Vec<_> =
            outputs.iter().map(|output| self.evaluate(output, carry_on)).collect::<Result<_>>()?;
        let cost = cost + start.elapsed();
        keys.iter()
            .zip(outputs)
            .zip(&values)
            .try_for_each(|((&key, output), value)| self.alias(key, value, output.item(), cost))
    }
}
