//! Real SystemDS reads what we write. To run these, install Java 17, set `EMBERKV_SYSTEMDS` to the
//! `systemds` folder of its Python package, and pass `--include-ignored`.

use emberkv::matrix::Block;

use crate::support::*;

fn run_script(sandbox: &Sandbox, script: &str) {
    let home = std::env::var("EMBERKV_SYSTEMDS").expect("EMBERKV_SYSTEMDS");
    let output = std::process::Command::new("java")
        .args([
            "-cp",
            &format!("{home}/SystemDS.jar:{home}/lib/*"),
            "org.apache.sysds.api.DMLScript",
        ])
        .args(["-exec", "singlenode", "-s", &format!("{script} print('finished');")])
        .current_dir(sandbox.path(""))
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(said.lines().any(|line| line == "finished"), "{said}");
}

#[test]
#[ignore = "needs EMBERKV_SYSTEMDS"]
fn it_reads_our_matrices() {
    let (sandbox, mut script, mut written) = (Sandbox::new(), String::new(), Vec::new());
    for (rows, cols, density) in
        [(1003, 2, 1.0), (1200, 1100, 0.01), (1500, 1500, 0.00001), (1100, 1, 0.1), (3, 2, 0.0)]
    {
        for extension in ["csv", "tsv", "ijv", "mtx", "bin"] {
            let (matrix, name) =
                (random_matrix(rows, cols, density, 0), format!("m{}.{extension}", written.len()));
            matrix.write(&sandbox.path(&name), None).unwrap();
            script += &format!(
                "x = read('{name}'); y = x + 0 * x; write(y, '{name}.out', format='binary');"
            );
            written.push((matrix, name));
        }
    }
    run_script(&sandbox, &script);
    for (matrix, name) in written {
        assert_close(&read_matrix(&sandbox.path(&format!("{name}.out"))).unwrap(), &matrix);
    }
}
