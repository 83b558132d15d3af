//! Matrices that know how they are computed, and compute nothing until their value is asked for.

mod evaluate;
mod functions;
mod rewrites;

use std::path::Path;
use std::sync::Arc;

use emberkv_api::{Result, Value};
use emberkv_matrix::files::{Reading, Source, numbers};
use emberkv_matrix::{Area, Arithmetic, Axis, Op};

use crate::lineage::{Digest, Item, file_version};
use crate::{Cache, Matrix};

/// What traced matrices may reuse. These are SystemDS's modes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reuse {
    /// Nothing, and nothing is stored.
    None,
    /// The results of operations.
    Full,
    /// Those, and parts of results.
    Partial,
    /// The results of operations and of functions.
    MultiLevel,
    /// All of these.
    #[default]
    Hybrid,
}

impl std::str::FromStr for Reuse {
    type Err = crate::Error;

    fn from_str(name: &str) -> Result<Self> {
        let modes = [
            ("none", Self::None),
            ("full", Self::Full),
            ("partial", Self::Partial),
            ("multi-level", Self::MultiLevel),
            ("hybrid", Self::Hybrid),
        ];
        emberkv_api::choose("reuse", name, modes)
    }
}

/// A matrix as an expression. Operations check shapes at once and cost next to nothing;
/// [`Self::value`] computes whatever the cache does not have. Clones share it.
#[derive(Clone)]
pub struct Traced(Arc<Node>);

struct Node {
    cache: Cache,
    item: Item,
    shape: (usize, usize),
    how: How,
    inputs: Vec<Traced>,
}

enum How {
    Given(Matrix),
    Computed(Op),
}

impl Drop for Node {
    fn drop(&mut self) {
        // A deep chain must not overflow the stack.
        let mut orphans = std::mem::take(&mut self.inputs);
        while let Some(input) = orphans.pop() {
            if let Some(mut node) = Arc::into_inner(input.0) {
                orphans.append(&mut node.inputs);
            }
        }
    }
}

fn float(value: f64) -> Item {
    Item::literal(numbers::text(value), "FP64")
}

fn whole(value: usize) -> Item {
    Item::literal(value, "INT64")
}

impl Cache {
    /// A handle whose traced matrices reuse only so much.
    #[must_use]
    pub fn with_reuse(&self, reuse: Reuse) -> Self {
        let mut cache = self.clone();
        cache.reuse = reuse;
        cache
    }

    /// Starts tracing from `matrix`, whose lineage is a digest of its cells.
    pub fn matrix(&self, matrix: Matrix) -> Result<Traced> {
        let (rows, cols) = matrix.shape();
        Ok(self.given(
            Item::creation("content", &[&rows, &cols, &Digest::of(&matrix.to_bytes()?)]),
            matrix,
        ))
    }

    /// Starts tracing from `matrix`, which the caller promises that `item` describes in full.
    pub fn given(&self, item: Item, matrix: Matrix) -> Traced {
        Traced(Arc::new(Node {
            cache: self.clone(),
            item,
            shape: matrix.shape(),
            how: How::Given(matrix),
            inputs: Vec::new(),
        }))
    }

    /// Starts tracing from a file, whose lineage has its size and times. Parsing it is cached too.
    pub fn read(&self, path: &Path, how: &Reading) -> Result<Traced> {
        let source = Source::open(path, how)?;
        let item = Self::file_item(&source);
        let matrix = self.get_or_compute(&item, || {
            match (Matrix::read_from(&source)?, Self::file_item(&source)) {
                (matrix, after) if after == item => Ok(matrix),
                _ => Err(source.error("it changed while it was being read")),
            }
        })?;
        Ok(self.given(item, matrix))
    }

    /// The lineage of what is in a file now.
    pub fn file_item(source: &Source) -> Item {
        let versions: Vec<_> =
            source.files().map(|file| file_version(&file).unwrap_or_default()).collect();
        let facts =
            [bytemuck::cast_slice(&versions), format!("{:?}", source.how).as_bytes()].concat();
        let path = std::path::absolute(&source.path).unwrap_or_default();
        Item::creation("createvar", &[&path.display(), &source.format.name(), &Digest::of(&facts)])
    }

    /// A matrix with `value` in every cell.
    pub fn filled(&self, rows: usize, cols: usize, value: f64) -> Result<Traced> {
        self.apply(Op::Fill((rows, cols), value), &[])
    }

    /// `op` on `inputs`.
    pub fn apply(&self, op: Op, inputs: &[&Traced]) -> Result<Traced> {
        let shape = op.shape(&Vec::from_iter(inputs.iter().map(|input| input.shape())))?;
        if let (Op::Product, [left, right]) = (&op, inputs)
            && left.made_by(&Op::Transpose).is_some_and(|[inner]| inner.item() == right.item())
        {
            return self.apply(Op::Gram, &[right]);
        }
        let mut items: Vec<_> = inputs.iter().map(|input| input.item().clone()).collect();
        match &op {
            Op::CrossProduct => return self.apply(Op::Product, &[&inputs[0].t()?, inputs[1]]),
            Op::Slice(Area { rows, cols }) => {
                items.extend([rows.start + 1, rows.end, cols.start + 1, cols.end].map(whole))
            }
            Op::Grouped(aggregate, groups) => {
                items.extend([Item::literal(aggregate.name(), "STRING"), whole(*groups)])
            }
            Op::Replace(old, new) => items.extend([float(*old), float(*new)]),
            _ => {}
        }
        let item = match op {
            Op::Fill((1, 1), value) => float(value),
            Op::Fill((rows, cols), value) => {
                Item::creation(op.opcode(), &[&rows, &cols, &numbers::text(value)])
            }
            _ => Item::instruction(op.opcode(), items),
        };
        let inputs = inputs.iter().copied().cloned().collect();
        Ok(Traced(Arc::new(Node {
            cache: self.clone(),
            item,
            shape,
            how: How::Computed(op),
            inputs,
        })))
    }
}

impl Traced {
    /// Its lineage.
    pub fn item(&self) -> &Item {
        &self.0.item
    }

    /// Rows and columns.
    pub fn shape(&self) -> (usize, usize) {
        self.0.shape
    }

    /// The cache that it uses.
    pub fn cache(&self) -> &Cache {
        &self.0.cache
    }

    /// Its cells.
    pub fn value(&self) -> Result<Matrix> {
        self.cache().evaluate(self, &|| Ok(()))
    }

    /// `op` with this as its first input.
    pub fn apply(&self, op: Op, others: &[&Self]) -> Result<Self> {
        self.cache().apply(op, &[&[self], others].concat())
    }

    /// Its transpose.
    pub fn t(&self) -> Result<Self> {
        self.apply(Op::Transpose, &[])
    }

    /// The matrix product.
    pub fn matmul(&self, right: &Self) -> Result<Self> {
        self.apply(Op::Product, &[right])
    }

    /// The `x` for which this times `x` is `wanted`.
    pub fn solve(&self, wanted: &Self) -> Result<Self> {
        self.apply(Op::Solve, &[wanted])
    }

    /// Arithmetic cell by cell. A 1 × 1 matrix from [`Cache::filled`] is a scalar.
    pub fn cellwise(&self, arithmetic: Arithmetic, right: &Self) -> Result<Self> {
        self.apply(Op::Cellwise(arithmetic), &[right])
    }

    /// This with `right` beside it.
    pub fn cbind(&self, right: &Self) -> Result<Self> {
        self.apply(Op::Bind(Axis::Cols), &[right])
    }

    /// This with `below` under it.
    pub fn rbind(&self, below: &Self) -> Result<Self> {
        self.apply(Op::Bind(Axis::Rows), &[below])
    }

    /// Some rows and columns, counted from 0.
    pub fn slice(
        &self,
        rows: std::ops::Range<usize>,
        cols: std::ops::Range<usize>,
    ) -> Result<Self> {
        self.apply(Op::Slice(Area { rows, cols }), &[])
    }

    fn op(&self) -> Option<&Op> {
        match &self.0.how {
            How::Computed(op) => Some(op),
            How::Given(_) => None,
        }
    }

    /// Its inputs, if it is the result of `op`.
    fn made_by<const N: usize>(&self, op: &Op) -> Option<&[Self; N]> {
        self.0.inputs[..].try_into().ok().filter(|_| self.op() == Some(op))
    }
}

impl std::fmt::Debug for Traced {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Traced({} × {}, {:?})", self.shape().0, self.shape().1, self.item())
    }
}
