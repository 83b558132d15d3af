//! Matrices and frames on the command line: their files, and their tables.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use emberkv_api::AtPath;
use emberkv_matrix::files::{Format, Reading, Source};
use emberkv_matrix::{Area, Block, Writer};
use serde_json::json;

use super::Context;
use super::any_table::{AnyTable, Key, shared_calls};
use super::keys::Input;
use super::printer::{Printer, Wanted};
use crate::{BlockTable, Error, Export, Exported, Import, Imported, Matrix, Options, Result};

const BAND_CELLS: usize = 1 << 18;

#[derive(clap::Args)]
#[command(next_help_heading = "The layout of CSV input, where its contents leave that open")]
pub(super) struct Layout {
    /// What separates cells: a character, or tab
    #[arg(long, value_name = "CHAR", value_parser = separator)]
    sep: Option<char>,
    /// Whether it has a line of names
    #[arg(long, value_name = "yes|no", value_parser = clap::builder::BoolishValueParser::new())]
    header: Option<bool>,
    /// The decimal mark
    #[arg(long, value_name = ".|,")]
    decimal: Option<char>,
    /// The lines above the header or the first row
    #[arg(long, value_name = "N")]
    skip: Option<usize>,
    /// Whether its last row is one of totals, to be left out
    #[arg(long, value_name = "yes|no", value_parser = clap::builder::BoolishValueParser::new())]
    totals: Option<bool>,
}

fn separator(text: &str) -> Result<char, &'static str> {
    if ["tab", "\\t"].contains(&text) {
        Ok('\t')
    } else {
        text.parse().map_err(|_| "expected one character")
    }
}

impl Layout {
    pub fn reading(&self, format: Option<&str>) -> Reading {
        let mut how = Reading::default();
        (how.separator, how.header, how.decimal, how.skip) =
            (self.sep, self.header, self.decimal, self.skip);
        (how.format, how.totals) = (format.map(str::to_owned), self.totals);
        how
    }
}

/// Write a matrix or frame in another format
#[derive(clap::Args)]
#[command(after_help = "Example: emberkv convert weights.csv weights.npy")]
pub(super) struct Convert {
    /// A file or a directory of parts, read as its .mtd file or extension says
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The file to write
    #[arg(value_name = "OUT")]
    output: PathBuf,
    /// csv, tsv, text, mm, binary, npy, parquet or arrow [default: as the extension of OUT says]
    #[arg(long, value_name = "F")]
    format: Option<String>,
    /// The format of IN, if neither a .mtd file nor its extension says
    #[arg(long, value_name = "F")]
    from: Option<String>,
    /// Give a frame's columns the types that detect-schema finds
    #[cfg(feature = "frame")]
    #[arg(long)]
    typed: bool,
    #[command(flatten)]
    layout: Layout,
}

impl Convert {
    pub fn run(self, context: &Context) -> Result<()> {
        let (mut how, format) = (self.layout.reading(self.from.as_deref()), self.format.as_deref());
        let (_, threads) = context.options.budget()?;
        how.threads = Some(threads);
        let (_to, source) = (Format::of(format, &self.output)?, Source::open(&self.input, &how)?);
        #[cfg(feature = "frame")]
        if self.typed || super::frames::is_frame(&source, _to)? {
            return super::frames::convert(context, source, &self.output, format, self.typed);
        }
        let mut writer = None;
        Matrix::read_bands(&source, BAND_CELLS, |band| match &mut writer {
            None => writer
                .insert(Writer::create(&self.output, format, band.shape().1)?.threads(threads))
                .add(&band),
            Some(writer) => writer.add(&band),
        })?;
        report_written(
            context,
            "matrix",
            writer.expect("at least one band").finish()?,
            &self.output,
        )
    }
}

pub(super) fn report_written(
    context: &Context,
    kind: &str,
    (rows, cols): (usize, usize),
    to: &std::path::Path,
) -> Result<()> {
    let fields = json!({"data_type": kind, "rows": rows, "cols": cols, "to": to.to_string_lossy()});
    context
        .output
        .summary(&fields, || format!("Wrote a {kind} of {rows} × {cols} to {}.", to.display()))
}

fn print_shape(name: &[u8], (rows, cols): (usize, usize), out: &mut Printer) -> Result<()> {
    match out.json {
        true => out.with(|out| {
            writeln!(
                out,
                "{}",
                json!({"key": String::from_utf8_lossy(name), "rows": rows, "cols": cols})
            )
        }),
        false => out.value(name, format!("{rows} × {cols}").as_bytes()),
    }
}

impl<B: Block> AnyTable for BlockTable<B> {
    shared_calls!(Self::table);

    fn get(&self, keys: &[Key<'_>], out: &mut Printer) -> Result<Vec<bool>> {
        let [key] = keys else {
            return Err(Error::bad_input(format!("get one {} at a time", B::KIND)));
        };
        let (name, Wanted { to, format, rows, cols }) =
            (key.bytes()?, std::mem::take(&mut out.wanted));
        let pick = |(height, width)| Area {
            rows: rows.clone().unwrap_or(0..height),
            cols: cols.clone().unwrap_or(0..width),
        };
        let Some(value) = self.get_area(&name, pick)? else { return Ok(vec![false]) };
        to.as_ref().map(|to| value.write(to, format.as_deref())).transpose()?;
        if out.json {
            print_shape(&name, value.shape(), out)?;
        } else if to.is_none() {
            let dir = tempfile::tempdir().at(&std::env::temp_dir())?;
            let path = dir.path().join("value.csv");
            value.write(&path, format.as_deref())?;
            if out.takes_raw_bytes() {
                out.with(|out| std::io::copy(&mut File::open(&path)?, out).map(drop))?;
            } else {
                let text = String::from_utf8_lossy(&std::fs::read(&path).at(&path)?).into_owned();
                out.with(|out| writeln!(out, "{}", super::output::printable(&text)))?;
            }
        }
        Ok(vec![true])
    }

    fn scan(&self, prefix: &Key<'_>, limit: usize, out: &mut Printer) -> Result<()> {
        self.names(prefix.bytes()?)?.take(limit).try_for_each(|name| {
            let name = name?;
            self.shape(&name)?.map_or(Ok(()), |shape| print_shape(&name, shape, out))
        })
    }

    fn put(&self, key: &Key<'_>, input: &Input) -> Result<u64> {
        let (path, mut bytes) = (input.path().unwrap_or("/dev/stdin".as_ref()), 0);
        let format = input.format.as_deref().or(input.path().is_none().then_some("csv"));
        self.put_blocks(key.bytes()?, |store| {
            B::read_blocks(path, &input.layout.reading(format), &mut |area, block| {
                bytes += block.to_bytes()?.len() as u64;
                store(area, block)
            })
        })?;
        Ok(bytes)
    }

    fn delete(&self, keys: &[Key<'_>]) -> Result<usize> {
        let names: Vec<_> = keys.iter().map(Key::bytes).collect::<Result<_>>()?;
        names.iter().try_for_each(|name| self.shape(name).map(drop))?;
        names.iter().map(|name| self.delete(name).map(usize::from)).sum()
    }
}
