//! The files that rows are saved in and loaded from.

mod decoder;
mod deleted;
mod line;
mod paddle_reader;
mod paddle_writer;
mod parquet;
mod parts;
mod safetensors;
mod serving;

use std::path::Path;

use emberkv_api::{Error, ImportSource, Result, RowReader, RowWriter, Rows, SaveTarget, choose};

use crate::Save;
use crate::filed::Filed;
use deleted::{DeletedList, WithDeleted};
use line::Layout;
use serving::Precision;

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Lines(Layout),
    Parquet,
    Safetensors,
}

const FORMATS: [(&str, Format); 5] = [
    ("paddle", Format::Lines(Layout::Common)),
    ("downpour", Format::Lines(Layout::DownpourAge)),
    ("downpour-day", Format::Lines(Layout::DownpourDay)),
    ("parquet", Format::Parquet),
    ("safetensors", Format::Safetensors),
];

/// Those of a table that is not Paddle's.
const PLAIN_FORMATS: [(&str, Format); 3] =
    [("text", Format::Lines(Layout::Common)), FORMATS[3], FORMATS[4]];

/// The format called `name`, or else the one that `path` ends in, or else the table's first.
fn format(table: &dyn Filed, name: Option<&str>, path: &Path) -> Result<(&'static str, Format)> {
    let formats = if table.as_ctr().is_some() { &FORMATS[..] } else { &PLAIN_FORMATS };
    match name {
        Some(name) => {
            choose("format", &name.to_lowercase(), formats.iter().map(|&format| (format.0, format)))
        }
        None => {
            let is_named = |(name, _): &(&str, _)| {
                path.extension().is_some_and(|end| end.eq_ignore_ascii_case(name))
            };
            Ok(FORMATS[3..].iter().copied().find(is_named).unwrap_or(formats[0]))
        }
    }
}

/// The rows of a save, without its list of deleted keys.
trait Body: Sync {
    fn write(&self, rows: &Rows) -> Result<()>;
    fn finish(&self) -> Result<()>;
}

struct Writer<'a> {
    format: &'static str,
    body: Box<dyn Body + 'a>,
    deleted: DeletedList,
}

impl RowWriter for Writer<'_> {
    fn format(&self) -> &'static str {
        self.format
    }

    fn write(&self, rows: &Rows) -> Result<()> {
        self.body.write(rows)
    }

    fn deleted(&self, keys: &[u64]) -> Result<()> {
        self.deleted.add(keys)
    }

    fn finish(&self) -> Result<()> {
        self.deleted.finish()?;
        self.body.finish()
    }
}

pub(crate) fn writer<'a>(
    table: &'a dyn Filed,
    kind: Save,
    to: &SaveTarget<'_>,
) -> Result<Box<dyn RowWriter + 'a>> {
    let (name, format) = format(table, to.format, to.named)?;
    let precision = Precision::parse(to.precision)?;
    let body: Box<dyn Body> = match format {
        Format::Lines(_) if precision != Precision::F32 => {
            return Err(Error::bad_input(format!(
                "{name} files are f32; use parquet or safetensors"
            )));
        }
        Format::Lines(layout) => {
            Box::new(paddle_writer::PaddleWriter::new(table, kind, layout, to)?)
        }
        _ if to.servers != 1 => {
            return Err(Error::bad_input(format!("a {name} file is not split by server")));
        }
        Format::Parquet => {
            Box::new(parquet::Writer::new(serving::Encoder::new(table, kind, precision, to), to)?)
        }
        Format::Safetensors => Box::new(safetensors::Writer::new(
            serving::Encoder::new(table, kind, precision, to),
            to,
        )?),
    };
    Ok(Box::new(Writer { format: name, body, deleted: DeletedList::new(table, kind, to) }))
}

pub(crate) fn reader<'a>(
    table: &'a dyn Filed,
    from: &ImportSource<'_>,
) -> Result<Box<dyn RowReader + 'a>> {
    let (name, format) = format(table, from.format, from.path)?;
    let in_save = from.path.is_dir();
    let decoder = || {
        decoder::Decoder::new(
            table,
            from,
            if in_save { from.path.join(file_name(name)) } else { from.path.to_owned() },
        )
    };
    let rows: Box<dyn RowReader> = match format {
        Format::Lines(layout) => Box::new(paddle_reader::PaddleReader::new(table, layout, from)?),
        Format::Parquet => Box::new(parquet::Reader::new(decoder())?),
        Format::Safetensors => Box::new(safetensors::Reader::new(decoder())?),
    };
    Ok(Box::new(WithDeleted::new(rows, table, from.path)))
}

/// The table that an exported file says it is of.
pub(crate) fn origin(file: &Path) -> Option<String> {
    parquet::origin(file).or_else(|| safetensors::origin(file))
}

/// The one file of a save in a format for serving.
fn file_name(format: &str) -> String {
    format!("rows.{format}")
}

/// The folders or files in `dir` whose names are a table's number and then `suffix`: the table's
/// own if it is there, and otherwise all of them.
fn numbered(dir: &Path, table: &dyn Filed, suffix: &str) -> Vec<std::path::PathBuf> {
    let own = dir.join(format!("{:03}{suffix}", table.folder().table_id));
    if own.exists() {
        return vec![own];
    }
    let is_numbered = |name: &str| {
        name.strip_suffix(suffix)
            .is_some_and(|number| number.len() == 3 && number.parse::<u16>().is_ok())
    };
    let entries = dir.read_dir().into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().to_str().is_some_and(is_numbered))
        .map(|entry| entry.path())
        .collect()
}
