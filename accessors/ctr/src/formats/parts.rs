//! Many output files fed at once, in bounded memory and with no file held open.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use emberkv_api::{AtPath, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use parking_lot::Mutex;

/// Larger buffers neither write faster nor compress better.
const LARGEST_BUFFER: usize = 256 << 10;

pub(super) struct Parts {
    parts: Vec<(PathBuf, Mutex<Vec<u8>>)>,
    buffer_len: usize,
    gzip: bool,
}

impl Parts {
    pub fn new(paths: Vec<PathBuf>, gzip: bool, memory: usize) -> Self {
        let buffer_len = (memory / paths.len()).min(LARGEST_BUFFER);
        let parts = paths.into_iter().map(|path| (path, Mutex::default())).collect();
        Self { parts, buffer_len, gzip }
    }

    /// Appends whole lines to one part.
    pub fn append(&self, part: usize, lines: &[u8]) -> Result<()> {
        let (path, buffer) = &self.parts[part];
        let mut buffer = buffer.lock();
        if buffer.len() + lines.len() > self.buffer_len && !buffer.is_empty() {
            self.write(path, &buffer)?;
            buffer.clear();
        }
        if lines.len() > self.buffer_len {
            return self.write(path, lines);
        }
        if buffer.is_empty() {
            buffer.reserve_exact(self.buffer_len);
        }
        buffer.extend_from_slice(lines);
        Ok(())
    }

    /// Writes what is buffered. A part that got no line becomes an empty file.
    pub fn finish(&self) -> Result<()> {
        self.parts
            .iter()
            .try_for_each(|(path, buffer)| self.write(path, &std::mem::take(&mut *buffer.lock())))
    }

    /// A gzip file may hold any number of members, so each write is one.
    fn write(&self, path: &PathBuf, bytes: &[u8]) -> Result<()> {
        let mut file = File::options().create(true).append(true).open(path).at(path)?;
        if !self.gzip {
            return file.write_all(bytes).at(path);
        }
        let mut member = GzEncoder::new(Vec::with_capacity(bytes.len()), Compression::fast());
        member.write_all(bytes).and_then(|()| file.write_all(&member.finish()?)).at(path)
    }
}
