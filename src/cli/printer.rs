//! Prints rows and values, one to a line. No raw byte of a value reaches a terminal.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use emberkv_api::{AtPath, Field};

use super::output::STDOUT;
use crate::Result;
use crate::keyed::jsonl;

type Out = BufWriter<Box<dyn Write>>;

#[derive(clap::Args, Default)]
pub(super) struct Wanted {
    /// Write to this file instead
    #[arg(long, value_name = "FILE")]
    pub to: Option<PathBuf>,
    /// The format of a matrix or frame [default: as the extension says, or else csv]
    #[arg(long, value_name = "F")]
    pub format: Option<String>,
    /// Only these rows of a matrix or frame, counted from 1
    #[arg(long, value_name = "FIRST:LAST", value_parser = span)]
    pub rows: Option<Range<usize>>,
    /// Only these columns
    #[arg(long, value_name = "FIRST:LAST", value_parser = span)]
    pub cols: Option<Range<usize>>,
}

fn span(text: &str) -> Result<Range<usize>, &'static str> {
    let (first, last) = text.split_once(':').unwrap_or((text, text));
    let first = first.parse().ok().and_then(|first: usize| first.checked_sub(1));
    first
        .zip(last.parse().ok())
        .map(|(first, last)| first..last)
        .ok_or("expected FIRST:LAST, from 1")
}

pub(super) struct Printer {
    pub json: bool,
    pub wanted: Wanted,
    /// Opened on first use, so that a get which finds nothing leaves a file as it was.
    out: Option<Out>,
}

impl Printer {
    pub fn new(json: bool, wanted: Wanted) -> Self {
        Self { json, wanted, out: None }
    }

    /// Fails if something is wanted that only matrices and frames have.
    pub fn check_plain(&self) -> Result<()> {
        match self.wanted {
            Wanted { format: None, rows: None, cols: None, .. } => Ok(()),
            _ => Err(crate::Error::bad_input(
                "--format, --rows and --cols are for matrices and frames",
            )),
        }
    }

    pub fn takes_raw_bytes(&self) -> bool {
        !self.json && (self.wanted.to.is_some() || !io::stdout().is_terminal())
    }

    pub fn with(&mut self, print: impl FnOnce(&mut Out) -> io::Result<()>) -> Result<()> {
        let path = self.wanted.to.as_deref().unwrap_or(Path::new(STDOUT));
        let out = match &mut self.out {
            Some(out) => out,
            none if self.wanted.to.is_some() => {
                none.insert(BufWriter::new(Box::new(File::create(path).at(path)?)))
            }
            none => none.insert(BufWriter::with_capacity(64 << 10, Box::new(io::stdout()))),
        };
        print(out).at(path)
    }

    pub fn finish(mut self) -> Result<()> {
        if self.out.is_some() { self.with(Write::flush) } else { Ok(()) }
    }

    /// As JSON, or as the key, a tab and the value, with what is not printable escaped.
    pub fn value(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        if self.json {
            return self.with(|out| jsonl::write(out, key, value, None, None));
        }
        self.with(|out| {
            for (bytes, end) in [(key, b"\t"), (value, b"\n")] {
                let is_text = jsonl::printable(bytes).is_some();
                for byte in bytes {
                    match is_text && !b"\\\n\t".contains(byte) {
                        true => out.write_all(&[*byte])?,
                        false => write!(out, "{}", byte.escape_ascii())?,
                    }
                }
                out.write_all(end)?;
            }
            Ok(())
        })
    }

    /// In JSON the key is a string, because many readers would round a 64-bit number.
    pub fn row(&mut self, key: u64, mut row: &[f32], fields: &[Field]) -> Result<()> {
        let json = self.json;
        self.with(|out| {
            if json { write!(out, r#"{{"key":"{key}""#) } else { write!(out, "{key}") }?;
            for &field in fields {
                let (name, len) = match field {
                    Field::Number(name) => (name, 1),
                    Field::List(name, len) => (name, len),
                };
                let Some(values @ [first, ..]) = row.split_off(..len.min(row.len())) else {
                    continue;
                };
                if json { write!(out, r#","{name}":"#) } else { write!(out, " {name}=") }?;
                match field {
                    Field::Number(_) => serde_json::to_writer(&mut *out, first)?,
                    Field::List(..) => serde_json::to_writer(&mut *out, values)?,
                }
            }
            out.write_all(if json { b"}\n" } else { b"\n" })
        })
    }
}
