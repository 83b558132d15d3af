//! Parquet and safetensors files hold what a server needs, and the f32 ones load again.

use emberkv::ctr::Save;
use emberkv::{Export, Import, Pass};
use serde_json::json;

use crate::support::*;

const FORMATS: [&str; 2] = ["parquet", "safetensors"];

#[test]
fn keys_counts_and_weights_come_back_with_fresh_state() {
    for (format, dim) in FORMATS.into_iter().flat_map(|format| [(format, 0), (format, 8)]) {
        let (sandbox, elsewhere) = (Sandbox::new(), Sandbox::new());
        let (table, copy) = (
            sandbox.table(json!({"embedx_dim": dim})),
            elsewhere.table(json!({"embedx_dim": dim})),
        );
        let file = sandbox.path(&format!("rows.{format}"));
        assert_eq!(table.export_to(Export::new(&file)).unwrap().exported, 0);
        assert_eq!(copy.import_from(Import::new(&file)).unwrap().rows, 0);
        push(&table, (0..20_000).chain([u64::MAX]), 2.0, 1.0);
        push(&table, (0..50).chain(0..50), 20.0, 10.0);
        table.export_to(Export::new(&file)).unwrap();
        copy.import_from(Import::new(&file)).unwrap();
        let mut expected = rows(&table);
        for row in expected.values_mut() {
            (row[0], row[2], row[6]) = (-1.0, 0.0, 0.0);
            row.truncate(if dim == 0 { 7 } else { row.len() });
            *row.last_mut().unwrap() = 0.0;
        }
        assert!(rows(&copy) == expected, "{format} {dim}");
    }
}

#[test]
fn every_tensor_is_aligned() {
    for dim in [1, 3, 4, 8] {
        let sandbox = Sandbox::new();
        push(&sandbox.table(json!({"embedx_dim": dim})), 0..7, 20.0, 10.0);
        for precision in ["f32", "fp16", "int8"] {
            sandbox.run(&format!("export store t rows.safetensors --precision {precision}"));
            let file = std::fs::read(sandbox.path("rows.safetensors")).unwrap();
            let start = 8 + u64::from_le_bytes(file[..8].try_into().unwrap());
            let header: serde_json::Value = serde_json::from_slice(&file[8..start as _]).unwrap();
            for (name, size) in [("key", 8), ("show", 4), ("embed_w", 4), ("embedx_w", 4)] {
                let size = if name == "embedx_w" && precision != "f32" { 2 } else { size };
                let place = start + header[name]["data_offsets"][0].as_u64().unwrap();
                assert_eq!(place % size, 0, "{name} at D = {dim} and {precision}");
            }
        }
    }
}

#[test]
fn a_delta_in_a_serving_format_carries_its_deletions() {
    for format in FORMATS {
        let (sandbox, elsewhere) = (Sandbox::new(), Sandbox::new());
        let (table, server) = (sandbox.table(json!({})), elsewhere.table(json!({})));
        for (kind, keys) in [(Save::Base, 0..10), (Save::Delta, 8..15)] {
            table.delete(&[3]).unwrap();
            push(&table, keys, 2.0, 2.0);
            let report =
                table.compact(Pass::new().save(kind, sandbox.path("{n}")).format(format)).unwrap();
            server.import_from(Import::new(report.saved_to.unwrap())).unwrap();
        }
        assert!(server.len() == 14 && row(&server, 9)[3..6] == row(&table, 9)[3..6]);
    }
}

#[test]
fn a_file_that_does_not_fit_is_refused() {
    for format in FORMATS {
        let sandbox = Sandbox::new();
        push(&sandbox.table(json!({})), 0..100, 20.0, 10.0);
        sandbox.run(&format!("export store t rows.{format}"));
        sandbox.fails(
            &format!("import narrow t rows.{format} --set embedx_dim=4"),
            2,
            "has 8 values in a row, and embedx_dim is 4",
        );
        let whole = std::fs::read(sandbox.path(&format!("rows.{format}"))).unwrap();
        sandbox.write(&format!("cut.{format}"), &whole[..whole.len() - 9]);
        sandbox.fails(&format!("import store t cut.{format}"), 2, &format!("cut.{format}: "));
        sandbox.fails(&format!("export store t cut.{format}"), 2, "not an export of this table");
        for precision in ["fp16", "int8"] {
            sandbox.run(&format!("export store t rows.{format} --precision {precision}"));
            sandbox.fails(
                &format!("import store t rows.{format}"),
                2,
                "only f32 weights can be imported",
            );
        }
        sandbox.fails("export store t folder --precision int8", 2, "paddle files are f32");
        sandbox.fails("export store t rows.CSV", 2, "would be paddle, not csv");
        assert!(!sandbox.path("rows.CSV").exists());
    }
}

#[test]
#[ignore = "needs EMBERKV_PYTHON, an interpreter with numpy, pyarrow and safetensors"]
fn other_tools_read_our_files_and_we_read_theirs() {
    let sandbox = Sandbox::new();
    let status =
        std::process::Command::new(std::env::var_os("EMBERKV_PYTHON").expect("EMBERKV_PYTHON"))
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/store/serving_interop.py"))
            .args([
                env!("CARGO_BIN_EXE_emberkv").into(),
                crate::paddle_recordings::fixture("checkpoints/common-gz-3-servers/model"),
            ])
            .current_dir(sandbox.path(""))
            .status();
    assert!(status.unwrap().success());
}
