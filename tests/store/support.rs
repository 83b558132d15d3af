//! What the tests share.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use emberkv::api::Configured;
use emberkv::frame::{Column, Field, Frame};
use emberkv::matrix::Block;
use emberkv::{Ctr, Matrix, Options, RowTable, Store};
use serde_json::Value;
use tempfile::TempDir;

pub const SMALL: usize = 8 << 20;
pub const LARGE: usize = 8 << 30;

pub type Rows = BTreeMap<u64, Vec<f32>>;

pub fn ctr(options: Value) -> Ctr {
    Ctr::from_options(&Options::of(&options)).unwrap()
}

/// A directory for a store and its saves.
pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    pub fn open(&self, memory: usize) -> emberkv::Result<Store> {
        Store::options().memory(memory).open(self.path("store"))
    }

    /// The table `t`, at the smallest budget.
    pub fn table(&self, options: Value) -> RowTable<Ctr> {
        self.open(SMALL).unwrap().row_table("t", ctr(options)).unwrap()
    }

    /// `emberkv` with these space-separated arguments, to run in this directory.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_emberkv"));
        command.args(arguments.split(' ')).current_dir(&self.0).stdin(Stdio::null());
        command
    }

    /// What a command prints. It must succeed.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> String {
        let output = self.command(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{arguments} --json"))).unwrap()
    }

    /// Asserts that a command ends with `status` and says `message`.
    #[track_caller]
    pub fn fails(&self, arguments: &str, status: i32, message: &str) {
        let output = self.command(arguments).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(status) && said.contains(message),
            "{}: {said}",
            output.status
        );
    }

    /// The sorted lines of a scan of the table `t`.
    pub fn scan(&self, store: &str) -> Vec<String> {
        let mut lines: Vec<_> =
            self.run(&format!("scan {store} t")).lines().map(str::to_owned).collect();
        lines.sort();
        lines
    }
}

#[track_caller]
pub fn assert_refused<T>(outcome: emberkv::Result<T>, message: &str) {
    let error = outcome.err().expect("an error").to_string();
    assert!(error.contains(message), "{error:?} lacks {message:?}");
}

/// Pushes these counts, and a gradient of 0.5, to each key.
pub fn push(table: &RowTable<Ctr>, keys: impl IntoIterator<Item = u64>, show: f32, click: f32) {
    let keys: Vec<_> = keys.into_iter().collect();
    let mut one = vec![0.5; 4 + table.accessor().unwrap().dim()];
    one[..3].copy_from_slice(&[1.0, show, click]);
    table.push(&keys, &one.repeat(keys.len())).unwrap();
}

pub fn row(table: &RowTable<Ctr>, key: u64) -> Vec<f32> {
    table.get_rows(&[key]).unwrap().remove(0).expect("a row")
}

pub fn rows(table: &RowTable<Ctr>) -> Rows {
    let all: Vec<_> = table.scan().unwrap().map(Result::unwrap).collect();
    let rows: Rows = all.iter().cloned().collect();
    assert_eq!((all.len(), all.len() as u64), (rows.len(), table.len()));
    rows
}

pub fn files_in(dir: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(dir).sort_by_file_name().into_iter().map(Result::unwrap);
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect()
}

/// The lines of a folder of part files.
pub fn read_parts(folder: &Path) -> Rows {
    let mut rows = Rows::new();
    for path in files_in(folder) {
        let (mut file, mut text) = (File::open(&path).unwrap(), String::new());
        match path.extension() {
            Some(_) => flate2::read::MultiGzDecoder::new(file).read_to_string(&mut text),
            None => file.read_to_string(&mut text),
        }
        .unwrap();
        for (key, values) in text.lines().map(|line| line.split_once(' ').unwrap()) {
            let values = values.split(' ').map(|value| value.parse().unwrap()).collect();
            assert!(
                rows.insert(key.parse().unwrap(), values).is_none(),
                "key {key} is there twice"
            );
        }
    }
    rows
}

/// The sorted list of deleted keys in a save.
pub fn read_deleted(save: &Path) -> Vec<u64> {
    let text = fs::read_to_string(save.join("000_deleted")).unwrap();
    let mut keys: Vec<_> = text.lines().map(|key| key.parse().unwrap()).collect();
    keys.sort_unstable();
    keys
}

pub fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// A made-up click log: a label and `fields` skewed values on each line.
pub fn click_log(examples: usize, fields: usize, seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut line = |_| {
        let values: Vec<_> = (0..fields)
            .map(|field| (random.f64() * (2 + 4 * field).min(30) as f64).exp2() as u64)
            .collect();
        let click = random.f64() < if values[0] == 1 { 0.6 } else { 0.1 };
        values.iter().fold(u8::from(click).to_string(), |line, value| format!("{line}\tv{value}"))
            + "\n"
    };
    (0..examples).map(&mut line).collect()
}

/// A file that SystemDS read or wrote.
pub fn recorded(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/systemds").join(name)
}

pub fn read_matrix(path: &Path) -> emberkv::Result<Matrix> {
    Matrix::read(path, &Default::default())
}

/// Cells from 1 to 2, of which about the share `density` are not 0 instead.
pub fn random_matrix(rows: usize, cols: usize, density: f64, seed: u64) -> Matrix {
    let mut random = fastrand::Rng::with_seed(seed);
    let values: Vec<_> = (0..rows * cols)
        .map(|_| if random.f64() < density { 1.0 + random.f64() } else { 0.0 })
        .collect();
    let dense = Matrix::dense(rows, cols, &values).unwrap();
    if density < 0.4 { Matrix::sparse(rows, cols, dense.non_zeros()).unwrap() } else { dense }
}

#[track_caller]
pub fn assert_close(left: &Matrix, right: &Matrix) {
    assert_eq!(left.shape(), right.shape());
    for (a, b) in left.values().unwrap().iter().zip(&*right.values().unwrap()) {
        assert!(
            a == b || a.is_nan() && b.is_nan() || (a - b).abs() <= 1e-11 * a.abs().max(1.0),
            "{a} is not {b}"
        );
    }
}

pub fn read_frame(path: &Path) -> emberkv::Result<Frame> {
    Frame::read(path, &Default::default())
}

/// The text of each cell, column by column.
pub fn texts(frame: &Frame) -> Vec<Vec<String>> {
    let of = |column: &Column| {
        column.texts().iter().map(|cell| cell.unwrap_or_default().to_owned()).collect()
    };
    frame.columns().iter().map(of).collect()
}

/// Columns of strings called C1, C2 and so on.
pub fn frame_of<T: AsRef<str>>(columns: &[Vec<T>]) -> Frame {
    Frame::new(Field::defaults(columns.len()), columns.iter().map(Column::of_texts).collect())
        .unwrap()
}

/// Waits for something that another thread or process is to bring about.
pub fn wait_until(mut is_so: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !is_so() {
        assert!(start.elapsed().as_secs() < 60, "it did not come about");
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
}
