//! The one error type of the engine and its accessors.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

/// The result of every emberkv call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, split by what a caller would do about it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request or its input is wrong. Nothing was changed.
    #[error("{0}")]
    BadInput(String),
    /// The store, table or key does not exist.
    #[error("{0}")]
    NotFound(String),
    /// Stored bytes are not the ones that were written.
    #[error("{path} is damaged: {cause}")]
    Corrupt {
        /// The damaged file.
        path: PathBuf,
        /// The check that it failed.
        cause: String,
    },
    /// The operating system refused a read or write.
    #[error("{path}: {source}")]
    Io {
        /// The file or directory.
        path: PathBuf,
        /// The system's error.
        source: io::Error,
    },
    /// Another owner has the store open.
    #[error("{0} is already open; close the other owner first")]
    Locked(PathBuf),
    /// The data was written in a format that this release does not know.
    #[error("{0}")]
    Version(String),
    /// The handle no longer works: its store was closed, had a failed write or crossed a fork.
    #[error("{0}")]
    Closed(String),
    /// The caller stopped the work.
    #[error("it was cancelled")]
    Cancelled,
}

impl Error {
    /// An [`Error::BadInput`].
    pub fn bad_input(message: impl Display) -> Self {
        Self::BadInput(message.to_string())
    }

    /// An [`Error::BadInput`] that names a line of a file, counted from 1.
    pub fn bad_line(path: &Path, line: u64, cause: impl Display) -> Self {
        Self::BadInput(format!("{}, line {line}: {cause}", path.display()))
    }

    /// An [`Error::Corrupt`].
    pub fn corrupt(path: &Path, cause: impl Display) -> Self {
        Self::Corrupt { path: path.to_owned(), cause: cause.to_string() }
    }
}

/// Names the file in an I/O error.
pub trait AtPath<T> {
    /// Turns an I/O error into an [`Error::Io`] about `path`.
    fn at(self, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> AtPath<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|source| Error::Io { path: path.to_owned(), source: source.into() })
    }
}
