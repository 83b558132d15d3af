//! However a frame is split, over parts, threads, readings or a cache, it encodes as the whole does.

use emberkv::api::Value;
use emberkv::frame::{Encoder, Encoding, Frame, Input, Part, Spec, Summary, Work};
use emberkv::matrix::{Area, Axis, Block, Op};
use emberkv::{Cache, Matrix, Result};
use proptest::prelude::*;
use serde_json::json;

use crate::support::*;

fn work(threads: usize, memory: usize, sparse: bool) -> Work {
    let mut work = Work::default();
    (work.threads, work.memory, work.sparse) = (threads, memory, Some(sparse));
    work
}

fn bind(axis: Axis, pieces: impl Iterator<Item = Matrix>) -> Matrix {
    pieces.reduce(|a, b| Op::Bind(axis).apply(&[a, b], 1).unwrap()).unwrap()
}

/// Encodes the grid that these cuts make. Summaries travel as bytes, and merge last part first.
fn by_parts(
    frame: &Frame,
    spec: &Spec,
    rows: &[usize],
    cols: &[usize],
    sparse: bool,
) -> Result<(Matrix, Encoder)> {
    let areas = rows.windows(2).flat_map(|rows| {
        cols.windows(2).map(|cols| Area { rows: rows[0]..rows[1], cols: cols[0]..cols[1] })
    });
    let pieces: Vec<_> = areas.map(|area| (frame.slice(&area).unwrap(), area)).collect();
    let parts: Vec<_> = pieces
        .iter()
        .map(|(frame, area)| Part { frame, top: area.rows.start, left: area.cols.start })
        .collect();
    let (plan, mut all) = (spec.plan(frame)?, Summary::default());
    for &part in parts.iter().rev() {
        all.merge(Summary::from_bytes(plan.summarise(part)?.to_bytes()?)?);
    }
    let encoder = plan.learn(all)?;
    let omitted: Vec<_> = parts.iter().flat_map(|&part| encoder.omitted(part).unwrap()).collect();
    let band = |parts: &[Part<'_>]| {
        bind(
            Axis::Cols,
            parts.iter().map(|&part| encoder.apply_part(part, &omitted, Some(sparse)).unwrap()),
        )
    };
    Ok((bind(Axis::Rows, parts.chunks(cols.len() - 1).map(band)), encoder))
}

#[test]
fn the_acceptance_case_holds_in_three_formats_dense_and_sparse() -> Result<()> {
    let (sandbox, spec) = (Sandbox::new(), Spec::parse(r#"{"ids": true, "dummycode": [2]}"#)?);
    let numbers = Vec::from_iter((0..1234).map(|row| format!("{}.5", row % 97)));
    let labels = Vec::from_iter((0..1234).map(|row| format!("label{}", row % 15)));
    let original = frame_of(&[numbers, labels]);
    for (extension, sparse) in ["csv", "ijv", "bin"]
        .into_iter()
        .flat_map(|extension| [(extension, false), (extension, true)])
    {
        let path = sandbox.path(&format!("frame.{extension}"));
        original.write(&path, None)?;
        let (matrix, encoder) =
            by_parts(&read_frame(&path)?, &spec, &[0, 617, 1234], &[0, 1, 2], sparse)?;
        let counts = Op::Sum(Some(Axis::Cols)).apply(std::slice::from_ref(&matrix), 1)?;
        assert_eq!(counts.values()?[1..], [&[83.0; 4][..], &[82.0; 11]].concat());
        assert_eq!(texts(&encoder.decode(&matrix, 2)?), texts(&original));
        let corner =
            encoder.decode_part(&matrix.slice(&Area { rows: 617..1234, cols: 1..16 })?, 1..2, 1)?;
        assert_eq!(texts(&corner)[0], texts(&original)[1][617..]);
    }
    Ok(())
}

/// For each column: its coding, its imputation, and whether it is dummycoded and omitted.
type Steps = [(usize, usize, bool, bool)];

fn spec_of(steps: &Steps) -> Spec {
    let mut spec = json!({"ids": true, "K": 5, "recode": [], "hash": [], "bin": [], "impute": [], "dummycode": [], "omit": []});
    for (id, &(coding, impute, dummycode, omit)) in (1..).zip(steps) {
        let bin = |method| ("bin", json!({"id": id, "method": method, "numbins": 7}));
        let codings =
            [("recode", json!(id)), ("hash", json!(id)), bin("equi-width"), bin("equi-height")];
        let is_recoded = coding == 0 || coding == 4 && dummycode;
        let method =
            ["global_mode", "global_mean"].get(impute).filter(|_| impute == 0 || !is_recoded);
        let wanted = [
            codings.get(coding).cloned(),
            method.map(|method| ("impute", json!({"id": id, "method": method}))),
            dummycode.then(|| ("dummycode", json!(id))),
            omit.then(|| ("omit", json!(id))),
        ];
        wanted
            .into_iter()
            .flatten()
            .for_each(|(list, entry)| spec[list].as_array_mut().unwrap().push(entry));
    }
    Spec::parse(&spec.to_string()).unwrap()
}

fn random_frame(rows: usize, cols: usize, distinct: u32, seed: u64) -> Frame {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut cell = |_| {
        if random.u8(..8) == 0 {
            String::new()
        } else {
            (f64::from(random.u32(..distinct)) / 7.0 - 2.0).to_string()
        }
    };
    frame_of(&Vec::from_iter((0..cols).map(|_| Vec::from_iter((0..rows).map(&mut cell)))))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_split_equals_the_whole(
        steps in prop::collection::vec((0usize..5, 0usize..4, any::<bool>(), prop::bool::weighted(0.2)), 1..5),
        (rows, seed, sparse) in (0usize..60, any::<u64>(), any::<bool>()),
        cuts in prop::collection::vec(any::<prop::sample::Index>(), 4),
    ) {
        let (frame, spec) = (random_frame(rows, steps.len(), 30, seed), spec_of(&steps));
        let bounds = |len: usize, cuts: &[prop::sample::Index]| {
            let mut all = Vec::from_iter(cuts.iter().map(|cut| cut.index(len + 1)).chain([0, len]));
            all.sort_unstable();
            all
        };
        let mut cols = bounds(steps.len(), &cuts[2..]);
        cols.dedup();
        let whole = Encoding::learn(&frame.clone().into(), &spec, work(1, usize::MAX, !sparse))?;
        let (matrix, encoder) = by_parts(&frame, &spec, &bounds(rows, &cuts[..2]), &cols, sparse)?;
        prop_assert_eq!((&matrix, encoder.metadata()?), (&whole.matrix()?, whole.encoder().metadata()?));
        let again = Encoding::with_metadata(&frame.into(), &spec, &encoder.metadata()?, Work::default())?;
        prop_assert_eq!(again.matrix()?, matrix);
    }
}

#[test]
fn threads_and_a_small_budget_change_nothing() -> Result<()> {
    let (sandbox, steps) = (
        Sandbox::new(),
        [
            (0, 0, false, false),
            (3, 1, true, false),
            (2, 0, false, true),
            (3, 3, false, false),
            (1, 1, true, false),
        ],
    );
    let (frame, spec, path) =
        (random_frame(60_000, 5, 40_000, 0), spec_of(&steps), sandbox.path("frame.csv"));
    frame.write(&path, None)?;
    let (matrix, encoder) = by_parts(&frame, &spec, &[0, 60_000], &[0, 5], false)?;
    for (threads, memory) in [(4, usize::MAX), (2, 1 << 20), (1, 0)] {
        let (encoding, mut blocks) = (
            Encoding::learn(
                &Input::file(&path, &Default::default())?,
                &spec,
                work(threads, memory, false),
            )?,
            Vec::new(),
        );
        encoding.for_each_block(|block| {
            blocks.push(block);
            Ok(())
        })?;
        assert!(
            encoding.encoder().metadata()? == encoder.metadata()? && encoding.matrix()? == matrix
        );
        assert!(bind(Axis::Rows, blocks.into_iter()) == matrix);
    }
    Ok(())
}

#[test]
fn a_cache_reuses_the_columns_whose_cells_and_steps_are_the_same() -> Result<()> {
    let (sandbox, mut steps) =
        (Sandbox::new(), [(0, 0, true, true), (3, 1, false, false), (1, 3, false, false)]);
    let (cache, frame, path) = (
        Cache::shared(sandbox.path("cache"))?,
        random_frame(500, 3, 30, 0),
        sandbox.path("frame.csv"),
    );
    frame.write(&path, None)?;
    let misses = |input: &Input, steps: &Steps| {
        let (before, (traced, encoder)) =
            (cache.stats()?.misses, cache.encode(input, &spec_of(steps), None)?);
        let plain = Encoding::learn(input, &spec_of(steps), Work::default())?;
        assert_eq!(
            (traced.value()?, encoder.metadata()?),
            (plain.matrix()?, plain.encoder().metadata()?)
        );
        cache.stats().map(|after| after.misses - before)
    };
    let inputs = [frame.into(), Input::file(&path, &Default::default())?];
    // The matrix is one value, and each column that is learnt makes two more.
    for (change, expected) in
        [(None, 7), (None, 0), (Some((2, 1, false, false)), 3), (Some((2, 1, true, true)), 1)]
    {
        steps[1] = change.unwrap_or(steps[1]);
        assert_eq!([misses(&inputs[0], &steps)?, misses(&inputs[1], &steps)?], [expected; 2]);
    }
    random_frame(500, 3, 30, 1).write(&path, None)?;
    assert_eq!(misses(&inputs[1], &steps)?, 7);
    Ok(())
}
