//! Real SystemDS reads what we write. To run these, install Java 17, set `EMBERKV_SYSTEMDS` to the
//! `systemds` folder of its Python package, and pass `--include-ignored`.

use emberkv::matrix::Block;

use crate::support::*;

fn run_script(sandbox: &Sandbox, script: &str) {
    let home = std::env::var("EMBERKV_SYSTEMDS").expect("EMBERKV_SYSTEMDS");
    let output = std::process::Command::new("java")
        .arg("--add-modules=jdk.incubator.vector")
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
            let at = written.len();
            script +=
                &format!("x{at} = read('{name}'); write(x{at}, '{name}.out', format='binary');");
            written.push((matrix, name));
        }
    }
    run_script(&sandbox, &script);
    for (matrix, name) in written {
        assert_close(&read_matrix(&sandbox.path(&format!("{name}.out"))).unwrap(), &matrix);
    }
}

#[test]
#[ignore = "needs EMBERKV_SYSTEMDS"]
fn it_reads_our_frames_and_applies_our_metadata() {
    let (sandbox, mut script) = (Sandbox::new(), String::new());
    let cases = [("formats", "csv"), ("formats", "ijv"), ("formats", "bin"), ("optional", "bin")];
    let frame = |case| read_frame(&recorded(&format!("frame-{case}/frame.bin"))).unwrap();
    for (at, (case, extension)) in cases.iter().enumerate() {
        frame(case).write(&sandbox.path(&format!("f{at}.{extension}")), None).unwrap();
        script +=
            &format!("f{at} = read('f{at}.{extension}'); write(f{at}, 'f{at}.out', format='csv');");
    }
    let case = recorded("encode-mixed-large").display().to_string();
    for extension in ["csv", "bin"] {
        sandbox.run(&format!("frame encode {case}/input.csv --spec {case}/spec.json --meta meta.{extension} --to x.csv"));
        script += &format!(
            "s = read('{case}/spec.json', data_type='scalar', value_type='string'); \
             m{extension} = read('meta.{extension}'); i{extension} = read('{case}/input.csv'); \
             x{extension} = transformapply(target=i{extension}, spec=s, meta=m{extension}); \
             write(x{extension}, '{extension}.out', format='binary');"
        );
    }
    run_script(&sandbox, &script);
    for (at, (case, _)) in cases.iter().enumerate() {
        assert_eq!(
            texts(&read_frame(&sandbox.path(&format!("f{at}.out"))).unwrap()),
            texts(&frame(case))
        );
    }
    for name in ["csv.out", "bin.out"] {
        assert_eq!(
            read_matrix(&sandbox.path(name)).unwrap(),
            read_matrix(&sandbox.path("x.csv")).unwrap()
        );
    }
}
