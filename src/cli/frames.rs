//! The commands that encode, decode, compare and clean frames. All work block by block.

use std::path::{Path, PathBuf};

use emberkv_frame::{Comparison, Encoder, Encoding, Frame, Input, Spec, Work, Writer};
use emberkv_matrix::Block;
use emberkv_matrix::files::{Format, Reading, Source};

use super::Context;
use super::files::{Layout, report_written};
use crate::{Error, Matrix, Result};

/// Encode, decode, compare and clean frames
#[derive(clap::Args)]
#[command(
    after_help = "Example: emberkv frame encode people.csv --spec spec.json --meta meta.csv --to x.npy"
)]
pub(super) struct Frames {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Learn metadata from a frame, and write that and the frame's matrix
    #[command(
        after_help = "Example: emberkv frame encode train.csv --spec spec.json --meta meta.csv --to x.npy"
    )]
    Encode(Transform),
    /// Write a frame's matrix, by metadata that was learnt before
    #[command(
        after_help = "Example: emberkv frame apply test.csv --spec spec.json --meta meta.csv --to x.npy"
    )]
    Apply(Transform),
    /// Write the frame that a matrix stands for
    #[command(
        after_help = "Example: emberkv frame decode x.npy --spec spec.json --meta meta.csv --to back.csv"
    )]
    Decode(Transform),
    /// Compare two frames cell by cell
    #[command(after_help = "Example: emberkv frame compare ne old.csv new.csv --to changed.csv")]
    Compare {
        /// eq, ne, lt, le, gt or ge
        comparison: Comparison,
        /// A frame
        left: PathBuf,
        /// Another of the same shape
        right: PathBuf,
        #[command(flatten)]
        files: Files,
    },
    /// Write one row with the type of each column
    #[command(after_help = "Example: emberkv frame detect-schema people.csv --to schema.csv")]
    DetectSchema {
        /// A frame
        #[arg(value_name = "IN")]
        input: PathBuf,
        #[command(flatten)]
        files: Files,
    },
    /// Blank the cells that do not fit a schema
    #[command(
        after_help = "Example: emberkv frame drop-invalid people.csv --schema schema.csv --to clean.csv"
    )]
    DropInvalid {
        /// A frame
        #[arg(value_name = "IN")]
        input: PathBuf,
        /// A row of types, such as INT64,FP64,STRING
        #[arg(long, value_name = "FILE")]
        schema: PathBuf,
        #[command(flatten)]
        files: Files,
    },
}

#[derive(clap::Args)]
struct Transform {
    /// A file or a directory of parts
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The transform spec, in JSON
    #[arg(long, value_name = "FILE")]
    spec: PathBuf,
    /// The metadata frame
    #[arg(long, value_name = "FILE")]
    meta: PathBuf,
    #[command(flatten)]
    files: Files,
}

#[derive(clap::Args)]
struct Files {
    /// The file to write
    #[arg(long, value_name = "OUT")]
    to: PathBuf,
    /// csv, tsv, text, mm, binary, npy, parquet or arrow [default: as the extension of OUT says]
    #[arg(long, value_name = "F")]
    format: Option<String>,
    /// The format of the input, if neither a .mtd file nor its extension says
    #[arg(long, value_name = "F")]
    from: Option<String>,
    #[command(flatten)]
    layout: Layout,
}

impl Files {
    fn reading(&self) -> Reading {
        self.layout.reading(self.from.as_deref())
    }

    /// Writes the blocks that `produce` hands over, the first of which sets the columns.
    fn write(
        &self,
        context: &Context,
        produce: impl FnOnce(&mut dyn FnMut(Frame) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        write(context, &self.to, self.format.as_deref(), produce)
    }
}

fn write(
    context: &Context,
    to: &Path,
    format: Option<&str>,
    produce: impl FnOnce(&mut dyn FnMut(Frame) -> Result<()>) -> Result<()>,
) -> Result<()> {
    let (mut writer, threads) = (Format::of(format, to).map(|_| None)?, work(context)?.threads);
    produce(&mut |block| match &mut writer {
        None => writer.insert(Writer::create(to, format, &block)?.threads(threads)).add(&block),
        Some(writer) => writer.add(&block),
    })?;
    report_written(context, "frame", writer.expect("at least a head").finish()?, to)
}

fn work(context: &Context) -> Result<Work> {
    let ((budget, threads), mut work) = (context.options.budget()?, Work::default());
    (work.memory, work.threads) = (budget.total(), threads);
    Ok(work)
}

impl Frames {
    pub fn run(self, context: &Context) -> Result<()> {
        let work = work(context)?;
        match self.action {
            Action::Encode(transform) => transform.encode(context, work, true),
            Action::Apply(transform) => transform.encode(context, work, false),
            Action::Decode(Transform { input, spec, meta, files }) => {
                files.write(context, |take| {
                    let (metadata, matrix) =
                        (read_metadata(&meta)?, Matrix::read(&input, &files.reading())?);
                    let encoder = Encoder::new(&Spec::read(&spec)?, &metadata, &metadata)?;
                    encoder.decode_blocks(&matrix, work.threads, take)
                })
            }
            Action::Compare { comparison, left, right, files } => files.write(context, |take| {
                let [left, right] = [left, right].map(|path| Input::file(&path, &files.reading()));
                comparison.stream(&left?, &right?, work.threads, take)
            }),
            Action::DetectSchema { input, files } => files.write(context, |take| {
                take(emberkv_frame::detect_schema(
                    &Input::file(&input, &files.reading())?,
                    work.threads,
                )?)
            }),
            Action::DropInvalid { input, schema, files } => files.write(context, |take| {
                let schema =
                    emberkv_frame::read_schema(&Input::file(&schema, &Reading::default())?)?;
                let (reader, clean) =
                    (Input::file(&input, &files.reading())?.open()?, |block: Frame| {
                        emberkv_frame::drop_invalid(&block, &schema, 1)
                    });
                take(clean(reader.head().clone())?)?;
                reader.map_blocks(work.threads, clean, take)
            }),
        }
    }
}

fn read_metadata(path: &Path) -> Result<Frame> {
    Input::file(path, &Reading::default())?.with_header().to_frame(1)
}

impl Transform {
    fn encode(self, context: &Context, work: Work, learns: bool) -> Result<()> {
        let (spec, format) = (Spec::read(&self.spec)?, self.files.format.as_deref());
        let input = Input::file(&self.input, &self.files.reading())?;
        Format::of(format, &self.files.to)?;
        let real = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
        if [real(&self.input), real(&self.files.to)].contains(&real(&self.meta)) {
            return Err(Error::bad_input(format!(
                "{} cannot be the metadata too",
                self.meta.display()
            )));
        }
        let meta_format = if learns {
            Format::of(None, &self.meta)
                .or_else(|error| format.map_or(Err(error), |_| Format::of(format, &self.meta)))?
        } else {
            Format::Csv
        };
        let encoding = match learns {
            true => Encoding::learn(&input, &spec, work)?,
            false => Encoding::with_metadata(&input, &spec, &read_metadata(&self.meta)?, work)?,
        };
        let mut matrix =
            emberkv_matrix::Writer::create(&self.files.to, format, encoding.encoder().width())?
                .threads(work.threads);
        encoding.for_each_block(|block| matrix.add(&block))?;
        if learns {
            encoding.encoder().write_metadata(&self.meta, Some(meta_format.name()))?;
        }
        report_written(context, "matrix", matrix.finish()?, &self.files.to)
    }
}

/// With `typed`, text becomes the types that it has.
pub(super) fn convert(
    context: &Context,
    source: Source,
    to: &Path,
    format: Option<&str>,
    typed: bool,
) -> Result<()> {
    let (input, threads) = (Input::File(source.into()), work(context)?.threads);
    let detect =
        || emberkv_frame::read_schema(&emberkv_frame::detect_schema(&input, threads)?.into());
    let (types, reader) = (typed.then(detect).transpose()?, input.open()?);
    let cast =
        |block: Frame| types.as_ref().map_or_else(|| Ok(block.clone()), |types| block.cast(types));
    write(context, to, format, |take| {
        take(cast(reader.head().clone())?).and_then(|()| reader.map_blocks(threads, cast, take))
    })
}
