//! Traced matrices give the same results however much they reuse.

use emberkv::lineage::Item;
use emberkv::matrix::{Aggregate, Arithmetic, Axis, Block, Op};
use emberkv::{Cache, Matrix, Policy, Result, Reuse, Traced};
use proptest::prelude::*;

use crate::support::*;

fn open(sandbox: &Sandbox) -> Cache {
    Cache::options().memory(SMALL).open(sandbox.path("cache")).unwrap()
}

fn gram(x: Traced) -> Result<Traced> {
    x.t()?.matmul(&x)
}

#[test]
fn the_recorded_ridge_matches() -> Result<()> {
    let sandbox = Sandbox::new();
    let cache = open(&sandbox);
    let [x, y] = ["X", "y"].map(|name| {
        cache.read(&recorded(&format!("lineage-ridge/{name}.csv")), &Default::default()).unwrap()
    });
    let penalty = cache.filled(3, 1, 0.5)?.apply(Op::Diagonal, &[])?;
    let beta =
        gram(x.clone())?.cellwise(Arithmetic::Add, &penalty)?.solve(&y.t()?.matmul(&x)?.t()?)?;
    assert_close(&beta.value()?, &read_matrix(&recorded("lineage-ridge/beta.csv"))?);
    let opcodes = |item: &Item| {
        Vec::from_iter(item.to_log().lines().map(|line| {
            line.split(['°', ' '])
                .filter(|word| !word.starts_with('(') && *word != "CP")
                .take(1)
                .collect::<String>()
        }))
    };
    assert_eq!(
        opcodes(beta.item()),
        opcodes(&Item::read_log(&recorded("lineage-ridge/beta.csv.lineage"))?)
    );
    Ok(())
}

#[test]
fn each_of_the_thirteen_rewrites_is_used_and_right() -> Result<()> {
    for density in [1.0, 0.3] {
        let sandbox = Sandbox::new();
        let cache = open(&sandbox);
        let [x, d, c, y, w] = [(4, 0), (2, 1), (1, 2), (4, 3), (6, 4)]
            .map(|(cols, seed)| cache.matrix(random_matrix(9, cols, density, seed)).unwrap());
        let (ones, b) = (cache.filled(9, 1, 1.0)?, x.t()?.matmul(&w)?);
        let groups = cache.matrix(Matrix::dense(9, 1, &[1.0, 2.0, 3.0].repeat(3))?)?;
        let times = |a: Traced, b: Traced| a.cellwise(Arithmetic::Multiply, &b);
        let grouped = |a: Traced| a.apply(Op::Grouped(Aggregate::Mean, 3), &[&groups]);
        let column = |j| gram(x.cbind(&w.slice(0..9, j..j + 1)?)?.cbind(&c)?);
        let leading = |k| y.matmul(&b.slice(0..4, 0..k)?);
        let cases = [
            (gram(x.clone()), gram(x.cbind(&ones)?)),
            (gram(x.clone()), gram(x.cbind(&d)?)),
            (gram(x.cbind(&c)?), gram(x.cbind(&d)?.cbind(&c)?)),
            (column(2), column(3)),
            (gram(x.clone()), gram(x.rbind(&y)?)),
            (x.matmul(&b), x.rbind(&y)?.matmul(&b)),
            (y.t()?.matmul(&x), y.t()?.matmul(&x.cbind(&ones)?)),
            (y.t()?.matmul(&x), y.t()?.matmul(&x.cbind(&d)?)),
            (times(x.clone(), y.clone()), times(x.rbind(&y)?, y.rbind(&y)?)),
            (times(x.clone(), y.clone()), times(x.cbind(&d)?, y.cbind(&d)?)),
            (grouped(x.clone()), grouped(x.cbind(&d)?)),
            (Ok(b.clone()), leading(3)),
            (gram(leading(3)?.cbind(&c)?), gram(leading(4)?.cbind(&c)?)),
        ];
        for (number, (part, wanted)) in (1..).zip(cases) {
            cache.clear()?;
            cache.with_reuse(Reuse::Full).evaluate(&part?, &|| Ok(()))?;
            let (wanted, before) = (wanted?, cache.stats()?.rewrites);
            assert_close(
                &wanted.value()?,
                &cache.with_reuse(Reuse::None).evaluate(&wanted, &|| Ok(()))?,
            );
            // The thirteenth uses the twelfth.
            assert_eq!(
                cache.stats()?.rewrites - before,
                1 + u64::from(number == 13),
                "rewrite {number}"
            );
        }
    }
    Ok(())
}

/// One step of a program, whose result is never negative, so that rounding stays relative.
fn step(kind: u8, a: &Traced, b: &Traced) -> Result<Traced> {
    let (rows, cols) = a.shape();
    match kind {
        0..3 => gram(a.clone()),
        3..6 => a.cbind(b),
        6 => a.cbind(&a.cache().filled(rows, 1, 1.0)?),
        7 => a.rbind(b),
        8 => a.matmul(b),
        9 => a.t()?.matmul(b),
        10 => a.cellwise(Arithmetic::Multiply, b),
        11 => a.cellwise(Arithmetic::Add, b),
        12 => a.slice(0..rows, 0..cols.div_ceil(2)),
        13 => a.slice(0..rows, cols - 1..cols),
        14 => a.apply(Op::Sum(Some(Axis::Rows)), &[]),
        _ => a.t(),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_program_gives_the_same_with_reuse_on_and_off(
        program in prop::collection::vec((0u8..16, any::<prop::sample::Index>(), any::<prop::sample::Index>(), any::<bool>()), 1..60),
        policy in prop::sample::select(vec![Policy::Cost, Policy::Lru, Policy::DagHeight]),
        reuse in prop::sample::select(vec![Reuse::Full, Reuse::Hybrid]),
        (memory, rows) in prop::sample::select(vec![(SMALL, 20_000), (SMALL, 5), (LARGE, 5), (LARGE, 300)]),
    ) {
        let sandbox = Sandbox::new();
        let cache = Cache::options().memory(memory).policy(policy).open(sandbox.path("cache"))?.with_reuse(reuse);
        let mut values = Vec::from([(5, 1.0), (5, 0.2), (1, 1.0)].map(|(cols, density)| cache.matrix(random_matrix(rows, cols, density, 1)).unwrap()));
        for (kind, a, b, is_wanted) in program {
            let is_small = |value: &Traced| value.shape().0 * value.shape().1 <= 400_000;
            let Some(value) = step(kind, a.get(&values), b.get(&values)).ok().filter(is_small) else { continue };
            if is_wanted {
                assert_close(&value.value()?, &cache.with_reuse(Reuse::None).evaluate(&value, &|| Ok(()))?);
            }
            values.push(value);
        }
    }
}

#[test]
fn zeros_that_are_left_out_still_meet_infinity() -> Result<()> {
    let sparse = random_matrix(3, 3, 0.3, 3);
    let special =
        Matrix::dense(3, 3, &[f64::INFINITY, 1.0, 2.0, f64::NAN, 0.0, 1.0, 1.0, 1.0, 1.0])?;
    for op in Arithmetic::ALL.map(Op::Cellwise).into_iter().chain([Op::Product, Op::CrossProduct]) {
        for pair in [[&sparse, &special], [&special, &sparse], [&sparse, &sparse]] {
            assert_close(
                &op.apply(&pair.map(Matrix::clone), 1)?,
                &op.apply(&pair.map(|side| side.to_dense().unwrap()), 1)?,
            );
        }
    }
    Ok(())
}

#[test]
fn threads_do_not_change_a_bit() -> Result<()> {
    let (tall, square) = (random_matrix(40_000, 50, 1.0, 0), random_matrix(50, 50, 1.0, 1));
    for (op, inputs) in [(Op::Gram, vec![tall.clone()]), (Op::Product, vec![tall, square])] {
        assert!(op.apply(&inputs, 1)? == op.apply(&inputs, 3)?);
    }
    Ok(())
}

#[test]
fn a_chain_of_a_million_works_and_a_hit_at_its_end_touches_nothing_else() -> Result<()> {
    let sandbox = Sandbox::new();
    let cache = sandbox.open(SMALL)?.cache("c")?;
    let one = cache.filled(1, 1, 1.0)?;
    let end = (0..1_000_000).try_fold(one.clone(), |sum, _| sum.cellwise(Arithmetic::Add, &one))?;
    assert_eq!(end.value()?.values()?[..], [1_000_001.0]);
    assert_eq!(&Item::parse_log(&end.item().to_log())?, end.item());
    let before = cache.stats()?;
    end.value()?;
    let after = cache.stats()?;
    assert_eq!((after.operation_hits - before.operation_hits, after.misses), (1, before.misses));
    Ok(())
}

#[test]
fn a_shared_value_is_computed_once_even_with_no_cache() -> Result<()> {
    let sandbox = Sandbox::new();
    let one = open(&sandbox).with_reuse(Reuse::None).filled(1, 1, 1.0)?;
    let doubled = (0..100).try_fold(one, |value, _| value.cellwise(Arithmetic::Add, &value))?;
    assert_eq!(doubled.value()?.values()?[..], [2f64.powi(100)]);
    Ok(())
}

#[test]
fn a_call_is_skipped_and_its_outputs_keep_their_lineage() -> Result<()> {
    let (sandbox, runs) = (Sandbox::new(), std::cell::Cell::new(0));
    let call = |version| {
        let (cache, matrix) = (open(&sandbox), random_matrix(5, 2, 1.0, 0));
        let x = cache.matrix(matrix)?;
        let outputs = cache.call("normal", version, &[x.item()], || {
            runs.set(runs.get() + 1);
            std::thread::sleep(std::time::Duration::from_millis(11));
            Ok([gram(x.clone())?, x.t()?])
        });
        outputs
            .map(|outputs| outputs.map(|output| (output.item().to_log(), output.value().unwrap())))
    };
    assert_eq!((call("1")?, runs.get()), (call("1")?, 1));
    assert_eq!((call("2").is_ok(), runs.get()), (true, 2));
    Ok(())
}

#[test]
fn a_changed_file_is_a_new_source() -> Result<()> {
    let sandbox = Sandbox::new();
    let (cache, path) = (open(&sandbox), sandbox.path("x.npy"));
    for seed in 0..3 {
        random_matrix(2, 2, 1.0, seed).write(&path, None)?;
        assert_eq!(
            cache.read(&path, &Default::default())?.t()?.t()?.value()?,
            random_matrix(2, 2, 1.0, seed)
        );
    }
    Ok(())
}
