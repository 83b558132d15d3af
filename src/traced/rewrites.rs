//! Partial reuse: an equal expression in which a cached result does most of the work.
//!
//! These are SystemDS's thirteen rewrites, under its numbers and in its order.

use std::time::Duration;

use emberkv_api::Result;
use emberkv_matrix::{Area, Arithmetic, Axis, Op};

use super::Traced;
use crate::Cache;

const BESIDE: &Op = &Op::Bind(Axis::Cols);
const BELOW: &Op = &Op::Bind(Axis::Rows);

/// A result that has to be cached, and what is built from it if it is.
type Candidate<'a> = (Traced, Box<dyn FnOnce(&Traced) -> Result<Traced> + 'a>);

/// The first rewrite of `node` whose part is cached, and what that part cost.
pub(super) fn find(cache: &Cache, node: &Traced) -> Result<Option<(Traced, Duration)>> {
    let candidates = match (node.op(), &node.0.inputs[..]) {
        (Some(Op::Gram), [input]) => of_gram(input)?,
        (Some(Op::Product), [left, right]) => of_product(left, right)?,
        (Some(Op::Cellwise(Arithmetic::Multiply)), [left, right]) => {
            of_cellwise_product(left, right)?
        }
        (Some(op @ Op::Grouped(..)), [input, groups]) => of_groups(op, input, groups)?,
        _ => Vec::new(),
    };
    for (part, build) in candidates {
        if let Some(cost) = cache.cost_of(part.item().digest())? {
            return Ok(Some((build(&part)?, cost)));
        }
    }
    Ok(None)
}

fn candidate<'a>(
    part: Traced,
    build: impl FnOnce(&Traced) -> Result<Traced> + 'a,
) -> Candidate<'a> {
    (part, Box::new(build))
}

impl Traced {
    fn gram(&self) -> Result<Self> {
        self.apply(Op::Gram, &[])
    }

    fn is_ones(&self) -> bool {
        self.op() == Some(&Op::Fill((self.shape().0, 1), 1.0))
    }

    fn columns(&self, cols: std::ops::Range<usize>) -> Result<Self> {
        self.slice(0..self.shape().0, cols)
    }

    /// What it is a part of, and which.
    fn sliced(&self) -> Option<(&Self, &Area)> {
        match self.op()? {
            Op::Slice(area) => Some((&self.0.inputs[0], area)),
            _ => None,
        }
    }

    /// The matrix that it is the first columns of.
    fn leads(&self) -> Option<&Self> {
        let (whole, area) = self.sliced()?;
        (area.rows.len() == whole.shape().0 && area.cols.start == 0).then_some(whole)
    }
}

fn of_gram(input: &Traced) -> Result<Vec<Candidate<'_>>> {
    if let Some([x, d]) = input.made_by(BELOW) {
        // 5
        return Ok(vec![candidate(x.gram()?, |part| part.cellwise(Arithmetic::Add, &d.gram()?))]);
    }
    let Some([first, c]) = input.made_by(BESIDE) else { return Ok(Vec::new()) };
    // 1 and 2
    let mut all = vec![candidate(first.gram()?, move |part| {
        let (border, corner) = match c.is_ones() {
            true => (
                first.apply(Op::Sum(Some(Axis::Cols)), &[])?.t()?,
                c.cache().filled(1, 1, c.shape().0 as f64)?,
            ),
            false => (first.t()?.matmul(c)?, c.gram()?),
        };
        part.cbind(&border)?.rbind(&border.t()?.cbind(&corner)?)
    })];
    if let Some([x, d]) = first.made_by(BESIDE) {
        // 3
        all.push(candidate(x.cbind(c)?.gram()?, |part| with_inserted(part, x, d, c)));
        if let Some((whole, Area { rows, cols })) =
            d.sliced().filter(|(_, area)| area.cols.len() == 1 && area.cols.start > 0)
        {
            // 4
            let before = whole.slice(rows.clone(), cols.start - 1..cols.start)?;
            all.push(candidate(x.cbind(&before)?.cbind(c)?.gram()?, |part| {
                with_inserted(part, x, d, c)
            }));
        }
    }
    if let Some([a, leading]) = first.made_by(&Op::Product)
        && let (Some(b), k @ 2..) = (leading.leads(), leading.shape().1)
    {
        // 13
        let before = a.matmul(&b.columns(0..k - 1)?)?;
        all.push(candidate(before.cbind(c)?.gram()?, move |part| {
            with_inserted(part, &first.columns(0..k - 1)?, &first.columns(k - 1..k)?, c)
        }));
    }
    Ok(all)
}

/// The Gram matrix of `x`, `d` and `c` side by side, from one that starts with `x` and ends with `c`.
fn with_inserted(part: &Traced, x: &Traced, d: &Traced, c: &Traced) -> Result<Traced> {
    let (head, tail) = (0..x.shape().1, part.shape().1 - c.shape().1..part.shape().1);
    let (xd, cd) = (x.t()?.matmul(d)?, c.t()?.matmul(d)?);
    let band = |rows: &std::ops::Range<usize>, middle| {
        part.slice(rows.clone(), head.clone())?
            .cbind(middle)?
            .cbind(&part.slice(rows.clone(), tail.clone())?)
    };
    band(&head, &xd)?.rbind(&xd.t()?.cbind(&d.gram()?)?.cbind(&cd.t()?)?)?.rbind(&band(&tail, &cd)?)
}

fn of_product<'a>(left: &'a Traced, right: &'a Traced) -> Result<Vec<Candidate<'a>>> {
    let mut all = Vec::new();
    if let Some([x, d]) = left.made_by(BELOW) {
        // 6
        all.push(candidate(x.matmul(right)?, |part| part.rbind(&d.matmul(right)?)));
    }
    if let Some([y, d]) = right.made_by(BESIDE) {
        // 7 and 8
        all.push(candidate(left.matmul(y)?, |part| {
            part.cbind(&if d.is_ones() {
                left.apply(Op::Sum(Some(Axis::Rows)), &[])
            } else {
                left.matmul(d)
            }?)
        }));
    }
    if let Some(b) = right.leads().filter(|b| b.op() == Some(&Op::Product))
        && left.shape().0 * b.shape().1 <= left.cache().largest_in_memory() / 8
    {
        // 12, unless the whole product would be too large to keep.
        all.push(candidate(b.clone(), |b| left.matmul(b)?.columns(0..right.shape().1)));
    }
    Ok(all)
}

fn of_cellwise_product<'a>(left: &'a Traced, right: &'a Traced) -> Result<Vec<Candidate<'a>>> {
    let times = |a: &Traced, b| a.cellwise(Arithmetic::Multiply, b);
    for bind in [BELOW, BESIDE] {
        if let Some(([x, d], [y, e])) = left.made_by(bind).zip(right.made_by(bind))
            && (x.shape(), d.shape()) == (y.shape(), e.shape())
        {
            // 9 and 10
            return Ok(vec![candidate(times(x, y)?, move |part| {
                part.apply(bind.clone(), &[&times(d, e)?])
            })]);
        }
    }
    Ok(Vec::new())
}

fn of_groups<'a>(op: &'a Op, input: &'a Traced, groups: &'a Traced) -> Result<Vec<Candidate<'a>>> {
    let Some([x, d]) = input.made_by(BESIDE) else { return Ok(Vec::new()) };
    // 11
    Ok(vec![candidate(x.apply(op.clone(), &[groups])?, |part| {
        part.cbind(&d.apply(op.clone(), &[groups])?)
    })])
}
