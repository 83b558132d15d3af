//! Matrices in each format.

use std::fs;

use emberkv::Matrix;
use emberkv::matrix::Block;

use crate::support::*;

const CASES: [&str; 8] = [
    "dense",
    "empty",
    "grid-dense-edge",
    "sparse",
    "sparse-vector",
    "special-values",
    "sync-marker",
    "ultra-sparse",
];

#[test]
fn recorded_matrices_are_read_and_written_alike() {
    let sandbox = Sandbox::new();
    for case in CASES {
        let file = |name: &str| {
            Some(recorded(&format!("matrix-{case}/{name}"))).filter(|path| path.exists())
        };
        let input = read_matrix(&file("input.ijv").or(file("input.csv")).unwrap()).unwrap();
        for name in ["matrix.csv", "matrix.ijv", "matrix.mtx", "matrix.bin"] {
            let (Some(theirs), ours) = (file(name), sandbox.path(name)) else { continue };
            input.write(&ours, None).unwrap();
            assert_eq!(
                [&theirs, &ours].map(|path| read_matrix(path).unwrap()),
                [input.clone(), input.clone()],
                "{case} {name}"
            );
            if name == "matrix.csv" && case != "special-values" {
                assert_eq!(fs::read_to_string(ours).unwrap(), fs::read_to_string(theirs).unwrap());
            } else if name == "matrix.bin" && theirs.is_file() {
                // Equal sizes show that each block is of the same kind.
                assert_eq!(
                    ours.metadata().unwrap().len(),
                    theirs.metadata().unwrap().len(),
                    "{case}"
                );
            }
        }
    }
}

#[test]
fn numbers_are_written_as_java_does() {
    let texts = [2.0, 0.001, 1e-4, 9_999_999.0, 1e7, -123_456_789.125, f64::NEG_INFINITY, f64::NAN]
        .map(emberkv::matrix::files::numbers::text);
    assert_eq!(
        texts,
        ["2.0", "0.001", "1.0E-4", "9999999.0", "1.0E7", "-1.23456789125E8", "-Infinity", "NaN"]
    );
}

#[test]
fn any_shape_survives_any_format() {
    let sandbox = Sandbox::new();
    for (rows, cols, density) in
        [(0, 0, 1.0), (0, 3, 1.0), (3, 0, 1.0), (1, 1, 0.0), (1001, 1002, 0.01), (30_000, 3, 1.0)]
    {
        for extension in ["csv", "tsv", "ijv", "mtx", "bin", "npy"] {
            let (matrix, path) =
                (random_matrix(rows, cols, density, 0), sandbox.path(&format!("m.{extension}")));
            matrix.write(&path, None).unwrap();
            assert_eq!(read_matrix(&path).unwrap(), matrix, "{extension}");
        }
    }
}

#[test]
fn a_spreadsheets_csv_reads_like_a_clean_one() {
    let (sandbox, clean) =
        (Sandbox::new(), Matrix::dense(2, 2, &[1.5, 0.0, -1234.25, 4.0]).unwrap());
    for text in [
        "1.5,\n-1234.25,4",
        "1.5,\n\"-1,234.25\",4",
        "\u{feff}a,b\r\n 1.5 ,0\r\n\r\n,\r\n\"-1234.25\",4\r\n",
        "Weights;\n;\nA;B\n1,5;0\n-1.234,25;4\n",
        "sep=|\rA|B\r1.5|0\r-1234.25|4\r",
        "Weights\n\t\t\t\n\ta\tb\t\n\t1.5\t0\t\n\t-1234.25\t4\t\n",
    ] {
        assert_eq!(read_matrix(&sandbox.write("m.csv", text)).unwrap(), clean, "{text:?}");
    }
}

#[test]
fn a_first_row_of_missing_values_is_a_row_and_every_part_has_its_lines_skipped() {
    let sandbox = Sandbox::new();
    for text in ["NA,\nNA,NA\n1,2", "T\nF\nF", "y\n1\n\"\"\n\n3"] {
        assert_eq!(read_matrix(&sandbox.write("m.csv", text)).unwrap().shape().0, 3, "{text:?}");
    }
    for (part, text) in ["", "9\n1\n", "9\n2\n"].iter().enumerate() {
        sandbox.write(&format!("parts/{part}.csv"), text);
    }
    assert_eq!(sandbox.json("convert parts out.npy --skip 1")["rows"], 2);
}

#[test]
fn a_bad_file_is_named_with_its_place() {
    let sandbox = Sandbox::new();
    let banner = "%%MatrixMarket matrix coordinate real general\n";
    let long = "1,2\n".repeat(100_000) + "3\n";
    for (name, text, message) in [
        ("a.csv", "1,2\n\n3,x\n", "a.csv, line 3: cell 2 is \"x\""),
        ("a.csv", &long, "line 100001: it has 1 cells"),
        ("a.csv", "1,2\n3,4\n5,6,7\n", "line 3: it has 3 cells"),
        ("a.csv", "1.5,2.x\n3,4\n", "give --header"),
        ("a.csv", "1,5\t0.25\t1.250\n2,5\t0.75\t2.500\n", "give --decimal"),
        ("a.csv", "1,2\n3,\"4\n", "line 2: a quote is never closed"),
        ("a.csv", "1;1,234\n2;5,678\n", "give --decimal"),
        ("a.ijv", "1 1 1\n0 1 1\n", "line 2: row 0"),
        ("a.ijv", "1 1 1\n1 1 2\n", "row 1, column 1 (from 1) is given twice"),
        ("a.mtx", &format!("{banner}2 2 2\n1 1 1\n"), "1 entries, and its size line says 2"),
        ("a.mtx", &format!("{banner}2 2 1\n1 3 1\n"), "line 3: column 3"),
        ("a.mtx", &format!("{banner}2 2 1\r{}1 x 1", "1 1 1\r\n".repeat(200_000)), "line 200003"),
        ("a.mtx", &(banner.replace("general", "symmetric") + "2 3 0\n"), "cannot be symmetric"),
        ("a.bin", "1 1 1", "offset 0"),
        ("a.dat", "", "does not tell the format"),
    ] {
        sandbox.write(name, text);
        sandbox.fails(&format!("convert {name} out.npy"), 2, message);
    }
    sandbox.write("b.csv", "1,2\n");
    sandbox.write("b.csv.mtd", r#"{"data_type": "matrix", "format": "csv", "rows": 2, "cols": 2}"#);
    sandbox.fails("convert b.csv out.csv", 2, "1 rows, and its .mtd file says 2");
    assert!(
        files_in(&sandbox.path(""))
            .iter()
            .all(|file| file.file_name().unwrap().len() <= 9 && !file.ends_with("out.csv"))
    );
}

#[test]
fn a_huge_claim_allocates_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "a.mtx",
        "%%MatrixMarket matrix coordinate pattern symmetric\n2000000000 2000000000 1\n7 5\n",
    );
    assert_eq!(read_matrix(&sandbox.path("a.mtx")).unwrap().non_zeros().count(), 2);
    sandbox.fails("convert a.mtx a.npy", 2, "over the limit of 16 GiB");
    sandbox.fails("convert a.mtx a.bin", 2, "blocks");
    let header =
        format!("{:117}\n", "{'descr': '<f8', 'fortran_order': False, 'shape': (40000, 40000)}");
    assert_refused(
        read_matrix(
            &sandbox
                .write("b.npy", [&b"\x93NUMPY\x01\x00\x76\x00"[..], header.as_bytes()].concat()),
        ),
        "its 0 bytes",
    );
}

#[test]
fn no_cut_or_changed_byte_of_a_binary_file_panics() {
    let sandbox = Sandbox::new();
    random_matrix(4, 2, 1.0, 0).write(&sandbox.path("whole.npy"), None).unwrap();
    for file in [recorded("matrix-grid-dense-edge/matrix.bin"), sandbox.path("whole.npy")] {
        let (whole, name) =
            (fs::read(&file).unwrap(), format!("m.{}", file.extension().unwrap().display()));
        for at in 0..whole.len() {
            for byte in [0, 0x7f, 0xff] {
                let _ = read_matrix(
                    &sandbox.write(&name, [&whole[..at], &[byte], &whole[at + 1..]].concat()),
                );
            }
            let cut = read_matrix(&sandbox.write(&name, &whole[..at]));
            assert!(cut.is_err() || cut.unwrap() != read_matrix(&file).unwrap() || name == "m.bin");
        }
    }
}
