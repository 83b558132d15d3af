//! The frame that runs of both kinds share: a header, a body, and a trailer that names its parts.
//!
//! ```text
//! header | body | trailer: the nonce and a directory, in an envelope | the trailer's length
//! ```

use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use emberkv_api::{AtPath, Error, Result};
use serde::{Deserialize, Serialize};

use super::envelope::{self, Magic};
use super::files::{Files, NewFile, RUN, StoredFile};

/// What the catalog knows of a run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunRecord {
    pub id: u64,
    pub bytes: u64,
    /// A random number that ties the file, and each page in it, to this entry.
    pub nonce: u32,
}

/// The checksum of a page. It depends on the page's place, so a page from elsewhere fails it.
#[inline(always)]
fn page_crc(nonce: u32, offset: u64, bytes: &[u8]) -> [u8; 4] {
    (crc32fast::hash(bytes) ^ nonce ^ offset as u32).to_le_bytes()
}

pub(crate) struct RunFile {
    pub handle: File,
    pub stored: Arc<StoredFile>,
    pub record: RunRecord,
    /// Whether a merge is reading it, in order to replace it.
    pub is_claimed: AtomicBool,
}

impl RunFile {
    fn new((stored, handle): (StoredFile, File), record: RunRecord) -> Self {
        // Keeping access times takes a tenth of a cached read. Only a file's owner may opt out.
        #[cfg(target_os = "linux")]
        let _ = rustix::fs::fcntl_setfl(&handle, rustix::fs::OFlags::NOATIME);
        let record = RunRecord { id: stored.id, ..record };
        Self { handle, record, stored: Arc::new(stored), is_claimed: AtomicBool::new(false) }
    }

    /// Returns the file, its directory and where its body ends.
    pub fn open(
        opened: (StoredFile, File),
        record: RunRecord,
        magic: &Magic,
    ) -> Result<(Self, Vec<u8>, u64)> {
        let file = Self::new(opened, record);
        let damaged = |cause: &str| Error::corrupt(&file.stored.path, cause);
        let bytes = file.handle.metadata().at(&file.stored.path)?.len();
        if bytes != record.bytes || bytes < 20 {
            return Err(damaged(&format!("it has {bytes} bytes instead of {}", record.bytes)));
        }
        let (mut header, mut length) = ([0; 12], [0; 8]);
        file.read(&mut header, 0)?;
        file.read(&mut length, bytes - 8)?;
        let length = u64::from_le_bytes(length);
        if length > (bytes - 20).min(1 << 30) {
            return Err(damaged("its trailer has an impossible length"));
        }
        let (mut trailer, end) = (vec![0; length as usize], bytes - 8 - length);
        file.read(&mut trailer, end)?;
        let payload = envelope::unseal(&file.stored.path, magic, &trailer)?;
        let directory = payload
            .strip_prefix(&record.nonce.to_le_bytes())
            .filter(|_| header[..] == envelope::header(magic));
        let directory =
            directory.ok_or_else(|| damaged("it is not the run that the catalog lists"))?.to_vec();
        Ok((file, directory, end))
    }

    #[inline(always)]
    pub fn read(&self, into: &mut [u8], offset: u64) -> Result<()> {
        match self.handle.read_exact_at(into, offset) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                Err(Error::corrupt(&self.stored.path, "it has been cut short"))
            }
            outcome => outcome.at(&self.stored.path),
        }
    }

    /// Checks the `page` that was read from `offset`, and returns its length without the checksum.
    #[inline(always)]
    pub fn check_page(&self, page: &[u8], offset: u64) -> Result<usize> {
        match page.split_last_chunk() {
            Some((bytes, crc)) if page_crc(self.record.nonce, offset, bytes) == *crc => {
                Ok(bytes.len())
            }
            _ => Err(self.damaged("page", offset)),
        }
    }

    /// The page in `range`, checked and without its checksum.
    pub fn read_checked(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.read(&mut bytes, range.start)?;
        bytes.truncate(self.check_page(&bytes, range.start)?);
        Ok(bytes)
    }

    #[cold]
    pub fn damaged(&self, part: &str, offset: u64) -> Error {
        Error::corrupt(&self.stored.path, format!("the {part} at byte {offset} fails its check"))
    }

    pub fn start_sync(&self) {
        super::files::start_sync(&self.handle);
    }
}

/// A run's file while it is written. The file is made at the first write.
pub(crate) struct RunOutput<'a> {
    /// `None` in a dry run, which only counts bytes.
    pub files: Option<&'a Arc<Files>>,
    magic: &'static Magic,
    file: Option<NewFile>,
    nonce: u32,
    /// The bytes before those in `buffer`.
    pub written: u64,
    pub buffer: Vec<u8>,
}

impl<'a> RunOutput<'a> {
    pub fn new(files: Option<&'a Arc<Files>>, magic: &'static Magic) -> Self {
        Self {
            files,
            magic,
            file: None,
            nonce: fastrand::u32(..),
            written: 0,
            buffer: envelope::header(magic),
        }
    }

    pub fn position(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    /// Appends the checksum of the page that starts at `start` in the buffer.
    pub fn end_page(&mut self, start: usize) {
        let crc = page_crc(self.nonce, self.written + start as u64, &self.buffer[start..]);
        self.buffer.extend_from_slice(&crc);
    }

    pub fn append_checked(&mut self, page: &[u8]) {
        self.buffer.extend_from_slice(page);
        self.end_page(self.buffer.len() - page.len());
    }

    /// Writes the first `len` bytes of the buffer.
    pub fn write(&mut self, len: usize) -> Result<()> {
        if let Some(files) = self.files {
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(files.create(RUN)?),
            };
            file.append(&self.buffer[..len])?;
        }
        self.written += len as u64;
        self.buffer.drain(..len);
        Ok(())
    }

    /// The file, unless this was a dry run, and its size. It is not yet synced.
    pub fn finish(&mut self, directory: &[u8]) -> Result<(Option<RunFile>, u64)> {
        let trailer = envelope::seal(self.magic, &[&self.nonce.to_le_bytes(), directory].concat());
        self.buffer.extend(trailer.iter().chain(&(trailer.len() as u64).to_le_bytes()));
        self.write(self.buffer.len())?;
        let record = RunRecord { id: 0, bytes: self.written, nonce: self.nonce };
        Ok((self.file.take().map(|file| RunFile::new(file.finish(), record)), self.written))
    }
}
