//! Finding out what is at a path: its parts, its format and its `.mtd` file.

use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use emberkv_api::{AtPath, Error, Result, choose, open_text};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

/// A format of matrices, frames or both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Format {
    Csv,
    Tsv,
    TextCell,
    MatrixMarket,
    Binary,
    Npy,
    Parquet,
    Arrow,
}

impl Format {
    /// A format's first name is the one in a `.mtd` file. Any of them may be an extension.
    const NAMES: [(&str, Self); 13] = [
        ("csv", Self::Csv),
        ("tsv", Self::Tsv),
        ("text", Self::TextCell),
        ("ijv", Self::TextCell),
        ("mm", Self::MatrixMarket),
        ("mtx", Self::MatrixMarket),
        ("binary", Self::Binary),
        ("bin", Self::Binary),
        ("npy", Self::Npy),
        ("parquet", Self::Parquet),
        ("arrow", Self::Arrow),
        ("feather", Self::Arrow),
        ("ipc", Self::Arrow),
    ];

    /// Its name.
    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(_, format)| *format == self).map_or("", |(name, _)| name)
    }

    /// The format called `name`, or else the one that the extension of `path` stands for.
    pub fn of(name: Option<&str>, path: &Path) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_string_lossy();
        let chosen = choose("format", &name.unwrap_or(&extension).to_lowercase(), Self::NAMES);
        chosen.map_err(|error| match name {
            Some(_) => error,
            None => Error::bad_input(format!(
                "{}: the name does not tell the format; end it in .csv, .tsv, .ijv, .mtx, .bin, .npy, \
                 .parquet or .arrow, or give --format",
                path.display()
            )),
        })
    }
}

/// What a caller says about a file. Anything left out comes from its `.mtd`, its name or its contents.
#[derive(Clone, Debug, Default, Deserialize)]
#[non_exhaustive]
pub struct Reading {
    /// The name of its format.
    pub format: Option<String>,
    /// What separates the cells of a CSV file.
    pub separator: Option<char>,
    /// Whether a CSV file has a line of names.
    pub header: Option<bool>,
    /// The decimal mark: `.` or `,`.
    pub decimal: Option<char>,
    /// The lines above the header, or above the first row if there is none.
    pub skip: Option<usize>,
    /// Whether the last row is one of totals, to be left out.
    pub totals: Option<bool>,
    /// The most threads that parse a matrix, up to 8. The default is one for each core.
    pub threads: Option<usize>,
}

/// A `.mtd` file. A negative count stands for an unknown one.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[allow(missing_docs)]
pub struct Description {
    pub data_type: Option<String>,
    pub value_type: Option<String>,
    pub schema: Option<String>,
    pub format: Option<String>,
    pub rows: Option<i64>,
    pub cols: Option<i64>,
    pub rows_in_block: Option<i64>,
    pub cols_in_block: Option<i64>,
    pub nnz: Option<i64>,
    pub header: Option<bool>,
    pub sep: Option<String>,
}

/// `path` with `.mtd` added.
pub(super) fn described_in(path: &Path) -> PathBuf {
    path.components().as_path().with_added_extension("mtd")
}

/// A file or a directory of parts, ready to be read.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Source {
    pub path: PathBuf,
    pub parts: Vec<PathBuf>,
    pub format: Format,
    pub description: Option<Description>,
    pub how: Reading,
    /// What came from a pipe, which could not be read twice.
    _spooled: Option<Arc<TempDir>>,
}

impl Source {
    /// Looks at `path`.
    pub fn open(path: &Path, how: &Reading) -> Result<Self> {
        let (mut parts, description) =
            (Self::parts_of(path)?, read_description(&described_in(path))?);
        let stated = description.as_ref().and_then(|description| description.format.as_deref());
        let stated = how.format.as_deref().or(stated);
        let of = |path: &Path| match path.extension().and_then(|extension| extension.to_str()) {
            Some("gz" | "zst") => Format::of(stated, &path.with_extension("")),
            Some("txt") => Format::of(stated.or(Some("csv")), path),
            _ => Format::of(stated, path),
        };
        let format =
            of(path).or_else(|error| parts.first().and_then(|part| of(part).ok()).ok_or(error))?;
        let mut spooled = None;
        if !path.is_file() && !path.is_dir() {
            let dir = spooled.insert(Arc::new(tempfile::tempdir().at(&std::env::temp_dir())?));
            parts = vec![dir.path().join("piped")];
            std::io::copy(
                &mut File::open(path).at(path)?,
                &mut File::create(&parts[0]).at(&parts[0])?,
            )
            .at(path)?;
        }
        Ok(Self {
            path: path.to_owned(),
            parts,
            format,
            description,
            how: how.clone(),
            _spooled: spooled,
        })
    }

    fn parts_of(path: &Path) -> Result<Vec<PathBuf>> {
        if !path.metadata().at(path)?.is_dir() {
            return Ok(vec![path.to_owned()]);
        }
        let mut parts = Vec::new();
        for entry in fs::read_dir(path).at(path)? {
            let entry = entry.at(path)?;
            if !entry.file_name().to_string_lossy().starts_with(['.', '_']) {
                parts.push(entry.path());
            }
        }
        parts.sort();
        // An empty part tells nothing of the layout.
        let blanks = parts
            .iter()
            .take_while(|part| part.metadata().is_ok_and(|file| file.len() == 0))
            .count();
        parts.drain(..blanks.min(parts.len().saturating_sub(1)));
        if parts.is_empty() {
            return Err(Error::bad_input(format!(
                "{}: the directory has no parts",
                path.display()
            )));
        }
        Ok(parts)
    }

    /// Every file that a read depends on, whether or not it exists.
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        self.parts.iter().cloned().chain([described_in(&self.path)])
    }

    /// Bad input that names the file.
    pub fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::bad_input(format!("{}: {cause}", self.path.display()))
    }

    /// A count that the `.mtd` file gives.
    pub fn stated(&self, count: impl Fn(&Description) -> Option<i64>) -> Option<usize> {
        count(self.description.as_ref()?)?.try_into().ok()
    }

    /// The rows and columns that the `.mtd` file gives.
    pub fn stated_shape(&self) -> (Option<usize>, Option<usize>) {
        (self.stated(|mtd| mtd.rows), self.stated(|mtd| mtd.cols))
    }

    /// Fails if a count differs from what the `.mtd` file gives.
    pub fn check_count(&self, what: &str, stated: Option<usize>, found: usize) -> Result<()> {
        stated.filter(|&stated| stated != found).map_or(Ok(()), |stated| {
            Err(self.error(format_args!("it has {found} {what}, and its .mtd file says {stated}")))
        })
    }

    /// Fails if the data's shape differs from what the `.mtd` file gives.
    pub fn check_shape(&self, (rows, cols): (usize, usize)) -> Result<()> {
        self.check_count("columns", self.stated_shape().1, cols)?;
        self.check_count("rows", self.stated_shape().0, rows)
    }
}

fn read_description(path: &Path) -> Result<Option<Description>> {
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => file.at(path)?,
    };
    let mut text = Vec::new();
    open_text(file, path)?.take(16 << 20).read_to_end(&mut text).at(path)?;
    let refuse = |cause| Error::bad_input(format!("{}: {cause}", path.display()));
    serde_json::from_slice(&text).map(Some).map_err(refuse)
}
