//! What SystemDS did with frames, and where we differ on purpose.

use std::collections::BTreeSet;

use emberkv::frame::{
    Comparison, Encoder, Encoding, Frame, Input, Spec, Type, Work, detect_schema, drop_invalid,
    read_schema,
};
use emberkv::matrix::Block;
use emberkv::matrix::files::Reading;
use emberkv::{Matrix, Result};

use crate::support::*;

const NAN: f64 = f64::NAN;

fn input(case: &str, name: &str) -> Input {
    let (path, mut how) = (recorded(&format!("{case}/{name}.csv")), Reading::default());
    how.header = (!path.with_added_extension("mtd").exists()).then_some(false);
    Input::file(&path, &how).unwrap()
}

fn frame(case: &str, name: &str) -> Frame {
    input(case, name).to_frame(1).unwrap()
}

fn spec(case: &str) -> Spec {
    Spec::read(&recorded(&format!("{case}/spec.json"))).unwrap()
}

fn encode(case: &str) -> (Matrix, Encoder) {
    let encoding = Encoding::learn(&input(case, "input"), &spec(case), Work::default()).unwrap();
    (encoding.matrix().unwrap(), encoding.encoder().clone())
}

/// Numbers are rounded to 12 digits, since a mean may differ in its last ones.
fn rounded(text: &str) -> String {
    text.parse::<f64>().map_or(text.to_owned(), |number| format!("{number:.11e}"))
}

#[test]
fn every_encode_case_matches() -> Result<()> {
    let folders = std::fs::read_dir(recorded(""))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let cases: Vec<_> = folders.filter(|name| name.starts_with("encode-")).collect();
    assert_eq!(cases.len(), 13);
    for case in &cases {
        println!("{case}");
        let ((matrix, encoder), theirs) = (encode(case), frame(case, "meta"));
        let file =
            |name: &str| Some(recorded(&format!("{case}/{name}.csv"))).filter(|path| path.exists());
        assert_close(&matrix, &read_matrix(&file("encoded").unwrap())?);
        let facts = |meta: &Frame| {
            let fields = meta.fields().iter().map(|field| {
                (field.name.clone(), field.distinct, field.impute.as_deref().map(rounded))
            });
            Vec::from_iter(fields.zip(texts(meta).into_iter().map(BTreeSet::from_iter)))
        };
        assert_eq!(facts(&encoder.metadata()?), facts(&theirs));
        for metadata in [&theirs, &encoder.metadata()?] {
            if let Some(applied) = file("applied") {
                let encoding = Encoding::with_metadata(
                    &input(case, "apply_input"),
                    &spec(case),
                    metadata,
                    Work::default(),
                )?;
                assert_close(&encoding.matrix()?, &read_matrix(&applied)?);
            }
            if file("decoded").is_some() {
                let decoded = Encoder::new(&spec(case), metadata, metadata)?.decode(&matrix, 2)?;
                let cells = |frame: &Frame| {
                    Vec::from_iter(texts(frame).concat().iter().map(|cell| rounded(cell)))
                };
                assert_eq!(cells(&decoded), cells(&frame(case, "decoded")));
            }
        }
    }
    Ok(())
}

#[test]
fn every_comparison_matches() -> Result<()> {
    for case in ["compare-mixed", "compare-strings", "compare-typed"] {
        for name in ["eq", "ne", "lt", "le", "gt", "ge"] {
            let ours =
                name.parse::<Comparison>()?.of(&frame(case, "left"), &frame(case, "right"), 1)?;
            assert_eq!(texts(&ours), texts(&frame(case, name)), "{case} {name}");
        }
    }
    Ok(())
}

#[test]
fn comparisons_handle_nulls_nans_long_integers_and_utf_16() -> Result<()> {
    let holding = |kind, a: &str, b: &str| {
        let [a, b] = [a, b].map(|cell| frame_of(&[vec![cell]]).cast(&[kind]).unwrap());
        let holds = |name: &&str| {
            texts(&name.parse::<Comparison>().unwrap().of(&a, &b, 1).unwrap())[0][0] == "true"
        };
        Vec::from_iter(["==", "!=", "<", "<=", ">", ">="].into_iter().filter(holds)).join(" ")
    };
    for kind in [Type::String, Type::Int32, Type::Fp32, Type::Boolean] {
        assert_eq!(
            [holding(kind, "", ""), holding(kind, "", "1"), holding(kind, "0", "")],
            ["== <= >=", "!=", "!="]
        );
    }
    assert_eq!(holding(Type::Fp64, "NaN", "NaN"), "!=");
    assert_eq!(holding(Type::Int64, "9007199254740992", "9007199254740993"), "!= < <=");
    assert_eq!(holding(Type::String, "😀", "\u{ff5e}"), "!= < <=");
    assert_refused(
        Comparison::Eq.of(&frame_of(&[vec!["a"]]), &frame_of(&[vec!["a", "b"]]), 1),
        "has 1 rows, and the right has 2",
    );
    Ok(())
}

#[test]
fn schemas_are_detected() -> Result<()> {
    let detected = |input: Input| texts(&detect_schema(&input, 2).unwrap()).concat();
    assert_eq!(
        detected(input("detect-schema", "input")),
        texts(&frame("detect-schema", "schema")).concat()
    );
    let mut expected = texts(&frame("detect-schema-cells", "schema")).concat();
    expected.splice(23..26, ["INT32", "CHARACTER", "CHARACTER"].map(String::from));
    assert_eq!(detected(input("detect-schema-cells", "input")), expected);
    // No type may change a value, and every row counts.
    for (cells, kind) in [
        (["16777217", "0.5"], "FP64"),
        (["2147483648", "0.5"], "FP64"),
        (["9007199254740993", "0.5"], "STRING"),
        (["0.5", "1e300"], "FP64"),
        (["-1", "beef"], "STRING"),
        (["", "0.5"], "FP32·n"),
    ] {
        assert_eq!(
            detected(frame_of(&[[vec![cells[0]; 50_000], vec![cells[1]]].concat()]).into()),
            [kind],
            "{cells:?}"
        );
    }
    Ok(())
}

#[test]
fn invalid_cells_are_dropped() -> Result<()> {
    let (case, cells) = ("drop-invalid-type", frame("drop-invalid-type", "input"));
    let ours = texts(&drop_invalid(&cells, &read_schema(&input(case, "schema"))?, 2)?);
    // Which of INT64, INT32, FP64, FP32, BOOLEAN and STRING keep the cells that SystemDS gets wrong.
    let corrected = [
        ("7", "1111.1"),
        ("-12", "1111.1"),
        ("+5", "1111.1"),
        ("3.0", "1111.1"),
        ("3000000000", "1.11.1"),
        ("42", "1111.1"),
        ("-", ".....1"),
        (".", ".....1"),
    ];
    for (col, (ours, theirs)) in ours.iter().zip(texts(&frame(case, "output"))).enumerate() {
        let expected =
            texts(&cells).remove(col).into_iter().zip(theirs).map(|(cell, theirs)| match corrected
                .iter()
                .find(|(quirk, _)| *quirk == cell)
            {
                Some((_, keeps)) => {
                    if keeps.as_bytes()[col] == b'1' {
                        cell
                    } else {
                        String::new()
                    }
                }
                None => theirs,
            });
        assert_eq!(*ours, Vec::from_iter(expected));
    }
    assert_refused(
        drop_invalid(&cells, &[Type::String], 1),
        "1 types, and the frame has 6 columns",
    );
    Ok(())
}

#[test]
fn the_quirks_of_encoding_are_put_right() -> Result<()> {
    for (case, cols, cells) in [
        (
            "quirk-bin-missing",
            3,
            &[1., 1., 1., NAN, NAN, 2., 1., 1., 3., NAN, NAN, 4., 2., 2., 5., 2., 2., 6.][..],
        ),
        (
            "quirk-impute-after-dummycode",
            5,
            &[1., 0., 0., 1., 1., 0., 1., 0., 7., 2., 0., 0., 1., 3., 3.],
        ),
        ("quirk-impute-bin", 2, &[1., 1., 2., 2., 2., 3.]),
        ("quirk-impute-order", 3, &[1., 2., 1., 11., 22., 2.]),
        ("quirk-encode-quoted", 2, &[1., 1., 2., 1., 2., 1., 2., 1., 3., 1., 4., 1., 5., 1.]),
    ] {
        assert_eq!(encode(case).0, Matrix::dense(cells.len() / cols, cols, cells)?, "{case}");
    }
    for case in ["quirk-decode-recode-beside-dummycode", "quirk-bin-dummycode-decode"] {
        let (matrix, encoder) = encode(case);
        let decoded =
            Encoding::apply(&encoder.decode(&matrix, 1)?.into(), &encoder, Work::default());
        assert_eq!(decoded.matrix()?, matrix, "{case}");
    }
    // Ties go to the first: of the modes, and of the bins on a repeated edge.
    let spec = Spec::parse(
        r#"{"ids": true, "recode": [1], "impute": [{"id": 1, "method": "global_mode"}], "bin": [{"id": 2, "method": "equi-height", "numbins": 20}]}"#,
    )?;
    let tied = frame_of(&[vec!["b", "a", "a", "b", ""], vec!["1", "1", "1", "1", "2"]]);
    assert_eq!(
        Encoding::learn(&tied.into(), &spec, Work::default())?.matrix()?.values()?[..],
        [1., 1., 2., 1., 2., 1., 1., 1., 1., 17.]
    );
    Ok(())
}

#[test]
fn recorded_files_are_read_and_written_alike() -> Result<()> {
    let sandbox = Sandbox::new();
    for case in ["frame-formats", "frame-optional", "frame-metadata"] {
        let whole = read_frame(&recorded(&format!("{case}/frame.bin")))?;
        assert_eq!(frame(case, "frame"), whole, "{case}");
        for extension in ["csv", "tsv", "bin", "parquet", "arrow"] {
            whole.write(&sandbox.path(&format!("f.{extension}")), None)?;
            assert_eq!(
                read_frame(&sandbox.path(&format!("f.{extension}")))?,
                whole,
                "{case} {extension}"
            );
        }
        let [ours, theirs] = [sandbox.path("f.csv"), recorded(&format!("{case}/frame.csv"))]
            .map(|path| std::fs::read_to_string(path).unwrap());
        assert_eq!(ours, theirs);
        let cells = read_frame(&recorded(&format!("{case}/frame.ijv")))?;
        if case == "frame-optional" {
            assert_eq!(texts(&cells)[1], ["7", "0", "-4"]);
            assert_refused(
                whole.write(&sandbox.path("f.ijv"), None),
                "row 2, column `i`: text cells would turn",
            );
            sandbox.run(&format!(
                "convert {} typed.bin --typed",
                recorded("frame-optional/input.csv").display()
            ));
            assert_eq!(read_frame(&sandbox.path("typed.bin"))?, whole);
        } else {
            whole.write(&sandbox.path("f.ijv"), None)?;
            assert_eq!(
                (cells.columns(), &read_frame(&sandbox.path("f.ijv"))?),
                (whole.columns(), &cells)
            );
        }
    }
    Ok(())
}
