//! Frames on the command line, in files as people save them, and in tables.

use std::fs;

use emberkv::matrix::{Area, Block};

use crate::support::*;

const SPEC: &str =
    r#"{"recode": ["city"], "bin": [{"name": "age", "method": "equi-width", "numbins": 2}]}"#;
const ENCODE: &str = "frame encode in.csv --spec spec.json --meta meta.csv --to x.csv";

fn with_spec() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("spec.json", SPEC);
    sandbox
}

fn text(sandbox: &Sandbox, name: &str) -> String {
    fs::read_to_string(sandbox.path(name)).unwrap()
}

#[test]
fn a_spreadsheets_csv_encodes_like_a_clean_one() {
    let sandbox = with_spec();
    for csv in [
        "city,age,pay\nOslo,20,1.5\nNA,NA,\n\"Lima, \"\"old\"\"\ntown\",40,1234.5\n",
        "\u{feff}Staff;;\r\n;;\r\nCity;AGE ;Pay\r\nOslo;20;1,5\r\n\r\nNA;NA;\r\n\"Lima, \"\"old\"\"\r\ntown\";40;1.234,5\r\n;;\r\n",
    ] {
        sandbox.write("in.csv", csv);
        sandbox.run(ENCODE);
        assert_eq!(text(&sandbox, "x.csv"), "1.0,1.0,1.5\n2.0,NaN,NaN\n3.0,2.0,1234.5\n");
        sandbox.run("frame apply in.csv --spec spec.json --meta meta.csv --to again.npy");
        sandbox.run("frame decode again.npy --spec spec.json --meta meta.csv --to back.parquet");
        let back = texts(&read_frame(&sandbox.path("back.parquet")).unwrap());
        assert_eq!(back[..2], [["Oslo", "NA", "Lima, \"old\"\ntown"], ["25.0", "NaN", "35.0"]]);
    }
}

#[test]
fn a_row_of_totals_is_left_out_or_kept_as_the_caller_says() {
    let sandbox = with_spec();
    sandbox.write("in.csv", "city,age\nOslo,20\nTotal,20\n");
    assert_eq!(
        ["yes", "no"]
            .map(|flag| sandbox.json(&format!("{ENCODE} --totals {flag}"))["rows"].clone()),
        [1, 2]
    );
}

#[test]
fn a_file_that_reads_two_ways_is_refused() {
    let sandbox = Sandbox::new();
    for (csv, flags, cause) in [
        ("a,b\n1,2,\n3,4,\n", "", "a title, or a header"),
        ("x,y\nr1,1,2\nr2,3,4\n", "--header yes", "a title, or a header"),
        ("tags\na|b\nc|d\ne|f\n", "--header yes", "a title, or a header"),
        ("country,2019,2020\nNO,1,2\nSE,3,4\n", "", "a header or a row"),
        (",0,1\n0,1.5,2.5\n1,3.5,4.5\n", "", "a header or a row"),
        ("id,size,w\n1,\"1,5\",1.250\n2,3,2.125\n", "", "--decimal"),
    ] {
        sandbox.write("in.csv", csv);
        sandbox.fails(format!("convert in.csv out.parquet {flags}").trim(), 2, cause);
    }
    fs::create_dir(sandbox.path("parts.csv")).unwrap();
    sandbox.write("parts.csv/0", "a,b\nx,1\n");
    sandbox.write("parts.csv/1", "b,a\n2,y\n");
    assert_refused(read_frame(&sandbox.path("parts.csv")), "another order");
}

#[test]
fn an_empty_corner_is_no_title_and_a_bad_cell_hides_no_decimal_comma() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", ",city\nann,Oslo\nbob,Lima\n");
    sandbox.run("convert in.csv out.parquet --header yes");
    assert_eq!(texts(&read_frame(&sandbox.path("out.parquet")).unwrap())[1], ["Oslo", "Lima"]);
    let frame = read_frame(&sandbox.write("in.csv", "a;b\n1,5;2,5\n2,5;?\n")).unwrap();
    assert_eq!(texts(&frame)[1], ["2.5", "?"]);
}

#[test]
fn text_that_looks_like_layout_survives_csv() {
    let sandbox = Sandbox::new();
    for cell in ["x\r\ny", "a\rb\rc\rd", "sep=;", "#Meta·MV", "#Meta·ND 6"] {
        frame_of(&[vec![cell, "z"]]).write(&sandbox.path("a.csv"), None).unwrap();
        assert_eq!(texts(&read_frame(&sandbox.path("a.csv")).unwrap()), [[cell, "z"]]);
    }
}

#[test]
fn the_metadata_never_replaces_the_input() {
    let sandbox = with_spec();
    sandbox.write("in.csv", "city,age\nOslo,20\n");
    sandbox.fails(&ENCODE.replace("meta.csv", "./in.csv"), 2, "cannot be the metadata too");
}

#[test]
fn na_is_missing_only_if_the_whole_column_is_otherwise_numbers() {
    let sandbox = Sandbox::new();
    let frame = read_frame(
        &sandbox.write("in.csv", format!("a,b\nNA,NA\n{}1,x\n", "1,2\n".repeat(100_000))),
    )
    .unwrap();
    assert_eq!(texts(&frame.slice(&Area { rows: 0..1, cols: 0..2 }).unwrap()).concat(), ["", "NA"]);
}

#[test]
fn bad_input_names_its_place_and_leaves_no_output() {
    let sandbox = with_spec();
    let good = "city,age,pay\nOslo,20,1\n";
    for (csv, spec, message) in [
        (&*format!("{good}Lima,30\n"), SPEC, "in.csv, line 3: it has 2 cells"),
        (
            &format!("{good}\nLima,old,2\n"),
            SPEC,
            "in.csv, line 4: column `age`: \"old\" is not a number",
        ),
        (good, r#"{"recode": ["cty"]}"#, "unknown column `cty`; did you mean `city`?"),
        (&format!("{good}Total,,1\n,,\n"), SPEC, "line 3: this may be a row of totals"),
        (good, r#"{"recodes": []}"#, "spec.json: unknown field `recodes`"),
        (good, r#"{"ids": true, "omit": [4]}"#, "column 4 is not from 1 to 3"),
        (good, r#"{"recode": ["city"], "hash": ["city"], "K": 2}"#, "more than one of"),
        (
            good,
            r#"{"recode": ["city"], "impute": [{"name": "city", "method": "constant", "value": "Rome"}]}"#,
            "\"Rome\", has no code",
        ),
        ("a,b\nc,d\n", r#"{"ids": true, "recode": [1, 2]}"#, "give --header"),
    ] {
        sandbox.write("in.csv", csv);
        sandbox.write("spec.json", spec);
        sandbox.fails(ENCODE, 2, message);
        assert_eq!(files_in(&sandbox.path("")).len(), 2);
    }
    sandbox.write("in.csv", good);
    sandbox.write(
        "in.csv.mtd",
        r#"{"data_type": "frame", "format": "csv", "header": true, "rows": 2, "cols": 3}"#,
    );
    sandbox.fails("convert in.csv out.parquet", 2, "1 rows, and its .mtd file says 2");
    assert_eq!(files_in(&sandbox.path("")).len(), 3);
}

#[test]
fn frames_that_are_blocked_differently_compare_and_clean() {
    let sandbox = Sandbox::new();
    let column = |changed| {
        Vec::from_iter(
            (0..70_001).map(|row| if row == changed { "x".to_owned() } else { row.to_string() }),
        )
    };
    frame_of(&[column(-1), column(5)]).write(&sandbox.path("a.bin"), None).unwrap();
    frame_of(&[column(70_000), column(5)]).write(&sandbox.path("b.csv"), None).unwrap();
    sandbox.run("frame compare ne a.bin b.csv --to ne.ijv");
    assert_eq!(text(&sandbox, "ne.ijv"), "70001 1 true\n");
    sandbox.run("frame detect-schema a.bin --to schema.csv");
    assert_eq!(text(&sandbox, "schema.csv"), "INT32,STRING\n");
    sandbox.run("frame drop-invalid b.csv --schema schema.csv --to clean.csv");
    assert_eq!(text(&sandbox, "clean.csv"), text(&sandbox, "b.csv").replace("\nx,", "\n,"));
    sandbox.fails(
        "frame compare eq a.bin schema.csv --to no.csv",
        2,
        "70001 rows, and the right has 1",
    );
    assert!(!sandbox.path("no.csv").exists());
}

#[test]
fn a_table_holds_a_frame_in_blocks() {
    let (sandbox, column) =
        (Sandbox::new(), Vec::from_iter((0..200_000).map(|row| row.to_string())));
    let frame = frame_of(&[column.clone(), column]);
    frame.write(&sandbox.path("in.arrow"), None).unwrap();
    sandbox.run("put store t f in.arrow --accessor frame");
    assert_eq!(sandbox.run("get store t f --rows 65536:65537 --cols 2"), "C2\n65535\n65536\n");
    let table = sandbox.open(SMALL).unwrap().frames("t").unwrap();
    assert!(table.get("f").unwrap() == Some(frame.clone()));
    let empty = frame.slice(&Area::whole((0, 2))).unwrap();
    table.put("f", &empty).unwrap();
    assert_eq!(table.get("f").unwrap(), Some(empty));
}

#[test]
fn no_cut_or_changed_byte_of_a_binary_frame_panics() {
    let (sandbox, whole) =
        (Sandbox::new(), fs::read(recorded("frame-optional/frame.bin")).unwrap());
    for at in 0..whole.len() {
        for byte in [0, 2, 8, 9, 0x7f, 0xff] {
            let _ = read_frame(
                &sandbox.write("f.bin", [&whole[..at], &[byte], &whole[at + 1..]].concat()),
            );
        }
        assert_refused(read_frame(&sandbox.write("f.bin", &whole[..at])), "f.bin");
    }
}

/// Arrow's reader took a batch that had lost its kind for the end of the file.
#[test]
fn no_cleared_byte_of_an_arrow_file_drops_its_batch() {
    let sandbox = Sandbox::new();
    let path = sandbox.path("f.arrow");
    frame_of(&[vec!["a", "b"]]).write(&path, None).unwrap();
    let whole = fs::read(&path).unwrap();
    let footer = u32::from_le_bytes(whole[whole.len() - 10..][..4].try_into().unwrap());
    // A record batch is kind 3.
    for at in (0..whole.len() - 10 - footer as usize).filter(|&at| whole[at] == 3) {
        fs::write(&path, [&whole[..at], &[0], &whole[at + 1..]].concat()).unwrap();
        let how = Default::default();
        assert!(read_frame(&path).ok().is_none_or(|frame| frame.shape().0 == 2));
        let streamed = emberkv::frame::Frame::read_blocks(&path, &how, &mut |_, _| Ok(()));
        assert!(streamed.ok().is_none_or(|(rows, _)| rows == 2));
    }
}
