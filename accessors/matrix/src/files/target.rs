//! A file that appears whole, with its `.mtd`, or not at all.

use std::fs::Permissions;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use emberkv_api::{AtPath, Error, Result, parallel};
use tempfile::NamedTempFile;

use super::source::{Description, Format, described_in};

const WRITE_BYTES: usize = 256 << 10;

/// A file that is being written beside its final place. Dropping it leaves nothing behind.
pub struct Target {
    /// Its format.
    pub format: Format,
    /// Bytes on their way to the file. Call [`Self::drain`] now and then.
    pub buffer: Vec<u8>,
    /// The most threads that encode it.
    pub threads: usize,
    path: PathBuf,
    file: NamedTempFile,
}

fn beside(path: &Path) -> Result<NamedTempFile> {
    let dir = path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
    std::fs::create_dir_all(dir).at(dir)?;
    tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(dir).at(path)
}

impl Target {
    /// Starts a file in `format`, or else as its extension says.
    pub fn create(path: &Path, format: Option<&str>) -> Result<Self> {
        let format = Format::of(format, path)?;
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            return Err(Error::bad_input(format!(
                "{} is there, and is not a file",
                path.display()
            )));
        }
        let (threads, file) = (super::threads(None), beside(path)?);
        Ok(Self { format, buffer: Vec::new(), threads, path: path.to_owned(), file })
    }

    /// Bad input that names the file.
    pub fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::bad_input(format!("{}: {cause}", self.path.display()))
    }

    /// Where the file will be.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What separates the cells of a CSV file.
    pub fn separator(&self) -> u8 {
        if self.format == Format::Tsv { b'\t' } else { b',' }
    }

    /// Writes the buffer out if it is large.
    #[inline]
    pub fn drain(&mut self) -> Result<()> {
        if self.buffer.len() >= WRITE_BYTES { self.append(&[]) } else { Ok(()) }
    }

    /// Writes the buffer out, and then `bytes`.
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let mut file = self.file.as_file();
        file.write_all(&self.buffer).and_then(|()| file.write_all(bytes)).at(&self.path)?;
        self.buffer.clear();
        Ok(())
    }

    /// Appends the text that `print` makes of each piece, which any thread may do.
    pub fn print<P: Send>(
        &mut self,
        pieces: impl Iterator<Item = P> + Send,
        print: impl Fn(P, &mut Vec<u8>) -> Result<()> + Sync,
    ) -> Result<()> {
        let text_of = |piece| {
            let mut text = Vec::with_capacity(WRITE_BYTES);
            print(piece, &mut text).map(|()| text)
        };
        parallel::stream(self.threads, pieces, text_of, |text| self.append(&text))
    }

    /// Writes over the first bytes.
    pub fn rewrite_start(&mut self, bytes: &[u8]) -> Result<()> {
        self.append(&[])?;
        self.file.as_file().write_all_at(bytes, 0).at(&self.path)
    }

    /// The file itself, for a library to write.
    pub fn file(&self) -> Result<std::fs::File> {
        self.file.as_file().try_clone().at(&self.path)
    }

    /// Puts the file in place. In SystemDS's formats it gets `description` as its `.mtd`.
    pub fn finish(mut self, mut description: Description) -> Result<()> {
        self.append(&[])?;
        let (mtd_path, is_csv) =
            (described_in(&self.path), matches!(self.format, Format::Csv | Format::Tsv));
        description.format = Some(if is_csv { "csv" } else { self.format.name() }.to_owned());
        description.sep = is_csv.then(|| char::from(self.separator()).into());
        description.header = description.header.filter(|_| is_csv);
        let mut mtd = None;
        if !matches!(self.format, Format::Npy | Format::Parquet | Format::Arrow) {
            let mut fields = serde_json::to_value(description).at(&mtd_path)?;
            fields
                .as_object_mut()
                .into_iter()
                .for_each(|all| all.retain(|_, value| !value.is_null()));
            let file = mtd.insert(beside(&mtd_path)?).as_file_mut();
            file.write_all(format!("{fields:#}\n").as_bytes())
                .and_then(|()| file.sync_data())
                .at(&mtd_path)?;
        }
        self.file.as_file().sync_data().at(&self.path)?;
        self.file.persist(&self.path).at(&self.path)?;
        match mtd {
            Some(mtd) => mtd.persist(&mtd_path).map(drop).at(&mtd_path),
            None => match std::fs::remove_file(&mtd_path) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                removed => removed.at(&mtd_path),
            },
        }
    }
}
