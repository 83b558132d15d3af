//! Matrices as grids of blocks in a table.

use emberkv::matrix::{Area, Block};
use emberkv::{Pass, Result};

use crate::support::*;

#[test]
fn a_range_reads_only_its_blocks() -> Result<()> {
    let sandbox = Sandbox::new();
    for density in [1.0, 0.1] {
        let matrix = random_matrix(2000, 1700, density, 0);
        sandbox.open(SMALL)?.matrices("t")?.put("m", &matrix)?;
        let store = sandbox.open(SMALL)?;
        let (table, area) = (store.matrices("t")?, Area { rows: 500..520, cols: 3..40 });
        assert_eq!(table.get_area("m", |_| area.clone())?, Some(matrix.slice(&area)?));
        assert!(store.stats()?.tables[0].misses <= 3);
        assert!(table.get("m")? == Some(matrix));
        assert_refused(
            table.get_area("m", |_| Area { rows: 0..2001, cols: 0..1 }),
            "rows 1 to 2001",
        );
    }
    Ok(())
}

#[test]
fn a_put_replaces_every_block_at_once() -> Result<()> {
    let sandbox = Sandbox::new();
    let table = sandbox.open(SMALL)?.matrices("t")?;
    let versions =
        [(600, 0), (600, 1), (1, 2)].map(|(side, seed)| random_matrix(side, side, 1.0, seed));
    table.put("m", &versions[0])?;
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            versions.iter().cycle().take(30).for_each(|matrix| table.put("m", matrix).unwrap())
        });
        while !writer.is_finished() {
            assert!(versions.contains(&table.get("m").unwrap().unwrap()));
        }
    });
    assert_eq!(table.table().compact(Pass::new())?.kept, 2);
    assert!(table.delete("m")? && table.table().is_empty()?);
    Ok(())
}

#[test]
fn files_go_in_and_out_on_the_command_line() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", "1,2\n0,4\n");
    sandbox.run("put store t m in.csv --accessor matrix");
    assert_eq!(sandbox.run("get store t m --rows 2"), "0,4.0\n");
    assert_eq!(sandbox.run("scan store t"), "m\t2 × 2\n");
    sandbox.run("get store t m --to out.bin");
    sandbox.run("convert out.bin out.ijv");
    assert_eq!(
        std::fs::read_to_string(sandbox.path("out.ijv")).unwrap(),
        "1 1 1.0\n1 2 2.0\n2 2 4.0\n"
    );
    sandbox.write("bad.csv", "1,2\n3,x\n");
    sandbox.fails("put store t m bad.csv", 2, "line 2");
    assert_eq!(sandbox.json("delete store t m n")["deleted"], 1);
}

#[test]
fn a_large_file_goes_through_in_bands() -> Result<()> {
    let (sandbox, matrix) = (Sandbox::new(), random_matrix(1100, 700, 0.9, 0));
    matrix.write(&sandbox.path("in.csv"), None)?;
    for (from, to) in [("in.csv", "out.npy"), ("out.npy", "out.bin"), ("out.npy", "out.mtx")] {
        sandbox.run(&format!("convert {from} {to}"));
        sandbox.run(&format!("put store t m {from} --accessor matrix --memory 8MiB"));
        assert!(
            read_matrix(&sandbox.path(to))? == matrix
                && sandbox.open(SMALL)?.matrices("t")?.get("m")? == Some(matrix.clone())
        );
    }
    Ok(())
}
