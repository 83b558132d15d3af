//! What the fuzzers run. `fuzz/` drives these with libFuzzer, and the `fuzz` campaign with blind changes.

pub mod files;
pub mod operations;
pub mod stored;
pub mod texts;

use emberkv::Matrix;
use emberkv::frame::Frame;
use emberkv::matrix::{Block, Cell};

const CSV: &str =
    "town,size,share,open\nBern,3,0.5,true\n\"Le, Mans\",,1e3,false\nBern,-7,NaN,true\n";

fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm").unwrap()
}

/// A dense one and a sparse one.
fn matrices() -> [Matrix; 2] {
    [
        Matrix::dense(2, 3, &[1.0, 0.0, -2.5, 4.0, 5e9, 6.0]).unwrap(),
        Matrix::sparse(9, 7, vec![Cell::new(1, 2, 3.0), Cell::new(8, 0, -0.5)]).unwrap(),
    ]
}

fn frame() -> Frame {
    let dir = scratch();
    std::fs::write(dir.path().join("a.csv"), CSV).unwrap();
    Frame::read(&dir.path().join("a.csv"), &Default::default()).unwrap()
}
