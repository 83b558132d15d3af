//! Computes an expression from its root down, so that a hit spares everything below it.
//!
//! A key is claimed only once its inputs are at hand. So a deep chain holds one claim at a time, and
//! claims cannot wait for each other.

use std::time::{Duration, Instant};

use emberkv_api::Result;
use emberkv_matrix::Op;
use hashbrown::{HashMap, HashSet};

use super::{How, Reuse, Traced, rewrites};
use crate::lineage::{Digest, Lookup};
use crate::{Cache, Matrix};

/// A value, and the time that a later run would need for it beyond reading from disk.
type Outcome = (Matrix, Duration);

/// An operation that is waiting for its inputs.
struct Step {
    node: Traced,
    /// Nothing if the one input is a rewrite, and so is the result.
    op: Option<Op>,
    /// The highest comes first, or a long chain would hold a value for each of its links.
    inputs: Vec<Traced>,
    is_reversed: bool,
    values: Vec<Matrix>,
    cost: Duration,
}

struct Evaluation<'a> {
    cache: &'a Cache,
    carry_on: &'a dyn Fn() -> Result<()>,
    /// The uses still to come of each node, and its value from the first of them until the last.
    shared: HashMap<Digest, (usize, Option<Matrix>)>,
    /// The nodes whose inputs' uses have been counted.
    counted: HashSet<Digest>,
}

impl Cache {
    /// The cells of `root`, by way of this cache. An error from `carry_on`, which is asked between
    /// operations, ends the work.
    pub fn evaluate(&self, root: &Traced, carry_on: &dyn Fn() -> Result<()>) -> Result<Matrix> {
        let mut run =
            Evaluation { cache: self, carry_on, shared: HashMap::new(), counted: HashSet::new() };
        if let Some(value) = run.at_hand(root)? {
            return Ok(value);
        }
        let (mut step, mut waiting) = (run.begin(root.clone())?, Vec::new());
        loop {
            carry_on()?;
            if let Some(input) = step.inputs.get(step.values.len()).cloned() {
                match run.at_hand(&input)? {
                    Some(value) => step.values.push(run.used(&input, value)),
                    None => waiting.push(std::mem::replace(&mut step, run.begin(input)?)),
                }
                continue;
            }
            if step.is_reversed {
                step.values.reverse();
            }
            let (value, cost) = run.finish(&step)?;
            let Some(mut user) = waiting.pop() else { return Ok(value) };
            user.values.push(run.used(&step.node, value));
            user.cost += cost;
            step = user;
        }
    }
}

/// What a node computes and from what. A product reads a transposed input where it lies.
fn work(node: &Traced) -> Option<(Op, Vec<Traced>)> {
    match node
        .made_by(&Op::Product)
        .and_then(|[left, right]| Some((left.made_by(&Op::Transpose)?, right)))
    {
        Some(([left], right)) => Some((Op::CrossProduct, vec![left.clone(), right.clone()])),
        None => Some((node.op()?.clone(), node.0.inputs.clone())),
    }
}

impl Evaluation<'_> {
    fn at_hand(&self, node: &Traced) -> Result<Option<Matrix>> {
        match (&node.0.how, self.shared.get(&node.item().digest())) {
            (How::Given(value), _) | (_, Some((_, Some(value)))) => Ok(Some(value.clone())),
            (How::Computed(op @ Op::Fill(..)), _) => op.apply(&[], 1).map(Some),
            _ if self.cache.reuse == Reuse::None => Ok(None),
            _ => Ok(self.cache.find(node.item().into())?.map(|hit| hit.value)),
        }
    }

    fn used(&mut self, node: &Traced, value: Matrix) -> Matrix {
        match self.shared.get_mut(&node.item().digest()) {
            Some((uses @ 2.., kept)) => (*uses, *kept) = (*uses - 1, Some(value.clone())),
            _ => drop(self.shared.remove(&node.item().digest())),
        }
        value
    }

    fn begin(&mut self, node: Traced) -> Result<Step> {
        let may_rewrite = matches!(self.cache.reuse, Reuse::Partial | Reuse::Hybrid);
        let (op, mut inputs, cost) =
            match if may_rewrite { rewrites::find(self.cache, &node)? } else { None } {
                Some((rewritten, cost)) => {
                    self.cache.count_rewrite();
                    (None, vec![rewritten], cost)
                }
                None => {
                    self.count_uses(&node);
                    work(&node)
                        .map(|(op, inputs)| (Some(op), inputs, Duration::ZERO))
                        .expect("it was not at hand")
                }
            };
        let is_reversed =
            matches!(&inputs[..], [left, right] if left.item().height() < right.item().height());
        if is_reversed {
            inputs.reverse();
        }
        Ok(Step { node, op, inputs, is_reversed, values: Vec::new(), cost })
    }

    /// Without this, a value that is used twice and not cached would be computed twice, at every level.
    fn count_uses(&mut self, from: &Traced) {
        let mut pending = vec![from.clone()];
        while let Some(node) = pending.pop() {
            if !self.counted.insert(node.item().digest()) {
                continue;
            }
            for input in work(&node).into_iter().flat_map(|(_, inputs)| inputs) {
                let key = input.item().digest();
                self.shared.entry(key).or_default().0 += 1;
                pending.extend((!self.cache.is_in_memory(key)).then_some(input));
            }
        }
    }

    fn finish(&self, step: &Step) -> Result<Outcome> {
        let compute = || match &step.op {
            Some(op) => op.apply(&step.values, self.cache.threads()),
            None => Ok(step.values[0].clone()),
        };
        if self.cache.reuse == Reuse::None {
            return Ok((compute()?, Duration::ZERO));
        }
        let claim = match self.cache.claim(step.node.item().into(), self.carry_on)? {
            Lookup::Hit(hit) => return Ok((hit.value, Duration::ZERO)),
            Lookup::Miss(claim) => claim,
        };
        let (start, value) = (Instant::now(), compute()?);
        let cost = step.cost + start.elapsed();
        let is_on_disk = claim.fill(&value, step.node.item(), cost)?;
        Ok((value, if is_on_disk { Duration::ZERO } else { cost }))
    }
}
