//! Every reader of matrices and frames. The first two bytes pick the format and the spec.

use emberkv::frame::{Encoding, Frame, Input, Spec, Work, detect_schema};
use emberkv::matrix::files::Reading;
use emberkv::matrix::{Block, Matrix};

const SPECS: [&str; 3] = [
    r#"{"ids": true, "dummycode": [1], "impute": [{"id": 1, "method": "global_mode"}]}"#,
    r#"{"ids": true, "bin": [{"id": 1, "method": "equi-height", "numbins": 3}], "omit": [1]}"#,
    r#"{"ids": true, "bin": [{"id": 1, "method": "equi-width", "numbins": 3}], "hash": [2], "K": 5}"#,
];

const NAMES: [&str; 5] = ["a.csv", "a.ijv", "a.mtx", "a.bin", "a.npy"];

pub fn seeds() -> Vec<Vec<u8>> {
    let (dir, mut seeds) = (super::scratch(), Vec::new());
    let (matrix, frame) = (super::matrices(), super::frame());
    for (format, name) in (0..).zip(NAMES) {
        let path = dir.path().join(name);
        let mut add = || seeds.push([&[format, 0], &std::fs::read(&path).unwrap()[..]].concat());
        matrix.iter().for_each(|matrix| matrix.write(&path, None).map(|()| add()).unwrap());
        frame.write(&path, None).ok().into_iter().for_each(|()| add());
    }
    seeds
}

pub fn run(data: &[u8]) {
    let &[format, choice, ref bytes @ ..] = data else { return };
    let (dir, mut how) = (super::scratch(), Reading::default());
    let path = dir.path().join(NAMES[usize::from(format) % NAMES.len()]);
    how.header = [None, Some(false), Some(true)][usize::from(choice) / 3 % 3];
    std::fs::write(&path, bytes).unwrap();
    if let Ok(matrix) = Matrix::read(&path, &how) {
        let copy = dir.path().join("copy.mtx");
        matrix.write(&copy, None).unwrap();
        assert_eq!(Matrix::read(&copy, &Reading::default()).unwrap(), matrix);
    }
    let input = Input::file(&path, &how).unwrap();
    // A few text cells may stand for a very large frame.
    if path.ends_with("a.ijv")
        && bytes.windows(3).any(|three| three.iter().all(|byte| !byte.is_ascii_whitespace()))
    {
        return;
    }
    let Ok(frame) = input.to_frame(1) else { return };
    detect_schema(&input, 1).unwrap();
    let (copy, mut work) = (dir.path().join("copy.csv"), Work::default());
    frame.write(&copy, None).unwrap();
    assert_eq!(Frame::read(&copy, &Reading::default()).unwrap().shape(), frame.shape());
    work.threads = 1;
    if let Ok(encoding) =
        Encoding::learn(&input, &Spec::parse(SPECS[usize::from(choice) % 3]).unwrap(), work)
    {
        encoding.encoder().decode(&encoding.matrix().unwrap(), 1).unwrap();
    }
}
