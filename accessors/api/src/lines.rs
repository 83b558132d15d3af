//! The lines of a text file, plain, gzip or zstd, with any line ends.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use crate::{AtPath, Error, Result};

const LONGEST_LINE: usize = 16 << 20;
const TOO_LONG: &str = "it is longer than 16 MiB";
const BLOCK: usize = 64 << 10;
const PIECE: usize = 256 << 10;

/// Reads a file line by line, and knows where it is for errors. A line is at most 16 MiB.
pub struct Lines {
    /// What errors call the file.
    name: PathBuf,
    source: Box<dyn Read + Send>,
    /// Read, and from `at` on not yet given out.
    buffer: Vec<u8>,
    at: usize,
    number: u64,
    after_return: bool,
}

/// A line without its end.
pub struct Line<'a> {
    /// Its bytes.
    pub text: &'a [u8],
    is_ended: bool,
    name: &'a Path,
    number: u64,
}

impl Line<'_> {
    /// Fails if the file stops inside this line, in a format where that means it was cut.
    pub fn check_ended(&self) -> Result<()> {
        if self.is_ended {
            Ok(())
        } else {
            Err(self.error("it has no newline, so the file may be cut short"))
        }
    }

    /// Bad input that names the file and this line.
    pub fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::bad_line(self.name, self.number, cause)
    }
}

/// The text in `file` as UTF-8, without compression or a byte-order mark.
pub fn open_text(file: File, name: &Path) -> Result<Box<dyn Read + Send>> {
    let mut file = BufReader::with_capacity(BLOCK, file);
    let bytes: Box<dyn Read + Send> = match file.fill_buf().at(name)? {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(file)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(file).at(name)?)
        }
        _ => Box::new(file),
    };
    Ok(Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)))
}

impl Lines {
    /// The lines of `file`, which errors call `name`.
    pub fn new(file: File, name: &Path) -> Result<Self> {
        Ok(Self {
            name: name.to_owned(),
            source: open_text(file, name)?,
            buffer: Vec::new(),
            at: 0,
            number: 0,
            after_return: false,
        })
    }

    /// The next line that is not blank.
    pub fn next_line(&mut self) -> Result<Option<Line<'_>>> {
        let mut searched = 0;
        loop {
            let rest = &self.buffer[self.at..];
            let end =
                memchr::memchr2(b'\n', b'\r', &rest[searched..]).map(|found| searched + found);
            let len = end.unwrap_or(rest.len());
            if len > LONGEST_LINE {
                return Err(Error::bad_line(&self.name, self.number + 1, TOO_LONG));
            }
            if end.is_none() && self.refill()? {
                searched = len;
                continue;
            } else if end.is_none() && len == 0 {
                return Ok(None);
            }
            let (start, ending) = (self.at, self.buffer.get(self.at + len).copied());
            self.number += u64::from(!(self.after_return && len == 0 && ending == Some(b'\n')));
            self.after_return = ending == Some(b'\r');
            (self.at, searched) = (start + len + usize::from(end.is_some()), 0);
            if !self.buffer[start..start + len].trim_ascii().is_empty() {
                let text = &self.buffer[start..start + len];
                return Ok(Some(Line {
                    text,
                    is_ended: end.is_some(),
                    name: &self.name,
                    number: self.number,
                }));
            }
        }
    }

    /// The remaining lines in pieces that keep their numbers, for several threads to go through.
    pub fn pieces(mut self) -> impl Iterator<Item = Result<Self>> + Send {
        std::iter::from_fn(move || self.next_piece().transpose())
    }

    fn next_piece(&mut self) -> Result<Option<Self>> {
        let mut searched = PIECE;
        let len = loop {
            let rest = &self.buffer[self.at..];
            let (len, unsearched) = (rest.len(), rest.get(searched..).unwrap_or_default());
            if let Some(end) = memchr::memrchr2(b'\n', b'\r', unsearched) {
                break searched + end + 1;
            } else if len > PIECE + LONGEST_LINE {
                return Err(Error::bad_line(&self.name, self.number_after(rest) + 1, TOO_LONG));
            } else if !self.refill()? {
                break len;
            }
            searched = searched.max(len);
        };
        let buffer = self.buffer[self.at..][..len].to_vec();
        let (name, number, after_return) = (self.name.clone(), self.number, self.after_return);
        (self.number, self.after_return) = (self.number_after(&buffer), buffer.ends_with(b"\r"));
        self.at += len;
        let source = Box::new(io::empty());
        Ok((len > 0).then_some(Self { name, source, buffer, at: 0, number, after_return }))
    }

    /// The number of the last line that ends in `text`, which comes next.
    fn number_after(&self, text: &[u8]) -> u64 {
        let returns =
            memchr::memchr_iter(b'\r', text).filter(|at| text.get(at + 1) != Some(&b'\n'));
        let ends = memchr::memchr_iter(b'\n', text).count() + returns.count();
        self.number + ends as u64 - u64::from(self.after_return && text.starts_with(b"\n"))
    }

    /// False at the end of the file.
    fn refill(&mut self) -> Result<bool> {
        self.buffer.drain(..std::mem::take(&mut self.at));
        let len = self.buffer.len();
        self.buffer.resize(len + BLOCK, 0);
        let read = self.source.read(&mut self.buffer[len..]);
        self.buffer.truncate(len + *read.as_ref().unwrap_or(&0));
        match read {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(true),
            Err(error) if error.raw_os_error().is_none() => {
                let cause = format!("the compressed data is cut or damaged ({error})");
                Err(Error::bad_line(&self.name, self.number_after(&self.buffer) + 1, cause))
            }
            read => Ok(read.at(&self.name)? > 0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbered(mut lines: Lines) -> impl Iterator<Item = (u64, Vec<u8>)> {
        std::iter::from_fn(move || {
            lines.next_line().unwrap().map(|line| (line.number, line.text.to_vec()))
        })
    }

    #[test]
    fn pieces_have_the_lines_and_numbers_of_the_whole() {
        for pattern in ["a\r\n", "bb\r", "c\n\r\n\rd\r\n", &format!("{}\n", "e".repeat(300_000))] {
            let text = pattern.repeat(1_000_000 / pattern.len()) + "last";
            let open = || Lines {
                name: PathBuf::new(),
                source: Box::new(io::Cursor::new(text.clone())),
                buffer: Vec::new(),
                at: 0,
                number: 0,
                after_return: false,
            };
            let pieces = Vec::from_iter(open().pieces().map(Result::unwrap));
            assert!(pieces.len() > 2);
            assert!(pieces.into_iter().flat_map(numbered).eq(numbered(open())));
        }
    }
}
