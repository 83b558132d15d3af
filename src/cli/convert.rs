//! The command that writes a matrix or frame in another format.

use std::path::PathBuf;

use emberkv_matrix::Writer;
use emberkv_matrix::files::{Format, Source};

use super::Context;
use super::files::{Layout, report_written};
use crate::{Matrix, Result};

const BAND_CELLS: usize = 1 << 18;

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
        if self.typed || is_frame(&source, _to)? {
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

/// Whether the input is to be taken for a frame.
#[cfg(feature = "frame")]
fn is_frame(source: &Source, to: Format) -> Result<bool> {
    use emberkv_matrix::files::{csv, numbers, sequence};

    let stated = source.description.as_ref().and_then(|mtd| mtd.data_type.as_deref());
    Ok(match (source.format, to) {
        (Format::Npy | Format::MatrixMarket, _) => false,
        (Format::Parquet | Format::Arrow, _) => true,
        _ if stated.is_some() => stated == Some("frame"),
        (Format::Binary, _) => {
            sequence::Reader::open(&source.parts[0])?.class.ends_with("FrameBlock")
        }
        (_, Format::Parquet | Format::Arrow) => true,
        (_, Format::Npy | Format::MatrixMarket) | (Format::TextCell, _) => false,
        _ => {
            let mut csv = csv::Csv::open(source)?;
            let (cols, has_names) = (csv.cols(), csv.names().is_some());
            let is_text = |cell: &[u8]| !cell.is_empty() && numbers::parse(cell).is_none();
            let has_text = |rows: csv::Rows| {
                (0..cols).any(|col| rows.spans(col).any(|span| is_text(&rows.text()[span])))
            };
            has_names || csv.next().map(|piece| piece?.split()).transpose()?.is_some_and(has_text)
        }
    })
}
