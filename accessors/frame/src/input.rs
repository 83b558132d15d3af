//! Where a frame comes from, and reading it piece by piece so that it need not fit in memory.

use std::path::Path;

use emberkv_api::{Error, Result, parallel};
use emberkv_matrix::files::{Format, Reading, Source};

use crate::column::Fault;
use crate::formats::{self, csv};
use crate::texts::Texts;
use crate::{Column, Frame, Type};

/// A piece of about so many cells stays in a core's own cache while it is worked on.
pub(crate) const PIECE_CELLS: usize = 1 << 15;

/// A frame in memory or in a file, which can be read any number of times.
#[derive(Clone, Debug)]
pub enum Input {
    /// In memory.
    Frame(Frame),
    /// In a file or a directory of parts.
    File(Box<Source>),
}

impl From<Frame> for Input {
    fn from(frame: Frame) -> Self {
        Self::Frame(frame)
    }
}

impl Input {
    /// The frame at `path`.
    pub fn file(path: &Path, how: &Reading) -> Result<Self> {
        Source::open(path, how).map(|source| Self::File(source.into()))
    }

    /// The same, but a CSV file is taken to have a header unless its `.mtd` or the caller says otherwise.
    #[must_use]
    pub fn with_header(mut self) -> Self {
        if let Self::File(source) = &mut self
            && source.description.is_none()
        {
            source.how.header.get_or_insert(true);
        }
        self
    }

    /// Starts reading it.
    pub fn open(&self) -> Result<Reader> {
        match self {
            Self::Frame(frame) => {
                Ok(Reader::of_frames(frame.rows(0..0), [Ok(frame.clone())].into_iter(), None))
            }
            Self::File(source) => formats::open(source),
        }
    }

    /// All of it.
    pub fn to_frame(&self, threads: usize) -> Result<Frame> {
        match self {
            Self::Frame(frame) => Ok(frame.clone()),
            Self::File(source) if matches!(source.format, Format::Parquet | Format::Arrow) => {
                formats::columnar::read_whole(source, threads)
            }
            Self::File(source) => {
                let reader = formats::open(source)?;
                let head = reader.head.clone();
                Frame::stack(
                    &head,
                    &reader.collect(threads, |_, chunk| chunk.into_frame())?,
                    threads,
                )
            }
        }
    }

    /// Puts the file's name before an error that names only a column.
    pub(crate) fn blame(&self, error: Error) -> Error {
        match (self, error) {
            (Self::File(source), Error::BadInput(cause)) => source.error(cause),
            (_, error) => error,
        }
    }
}

/// A piece that any thread can finish reading.
pub(crate) enum Piece {
    Text(csv::Piece),
    Ready(Chunk),
}

/// Some rows, ready to be worked on.
pub(crate) enum Chunk {
    /// Cells of a CSV file, where they lie in its text.
    Text(csv::Cells),
    /// With the number of its first row.
    Frame(Frame, usize),
}

impl Piece {
    fn into_chunk(self) -> Result<Chunk> {
        match self {
            Self::Text(piece) => piece.split(),
            Self::Ready(chunk) => Ok(chunk),
        }
    }
}

impl Chunk {
    pub fn len(&self) -> usize {
        match self {
            Self::Text(cells) => cells.rows.len(),
            Self::Frame(frame, _) => frame.rows,
        }
    }

    /// A column, unless its strings are best read where they lie.
    pub fn column(&self, col: usize) -> Result<Option<Column>> {
        match self {
            Self::Text(cells) => {
                (cells.kind(col) != Type::String).then(|| cells.column(col)).transpose()
            }
            Self::Frame(frame, _) => Ok(Some(frame.columns[col].clone())),
        }
    }

    /// The text of a column, given what [`Self::column`] returned for it.
    pub fn texts<'a>(&'a self, col: usize, column: Option<&'a Column>) -> Texts<'a> {
        match (self, column) {
            (Self::Text(cells), None) => cells.texts(col),
            (Self::Frame(frame, _), None) => Texts::of(&frame.columns[col]),
            (_, Some(column)) => Texts::of(column),
        }
    }

    pub fn error(&self, col: usize, fault: Fault) -> Error {
        match self {
            Self::Text(cells) => cells.error(col, fault),
            Self::Frame(frame, top) => frame.error(*top, col, fault),
        }
    }

    pub fn into_frame(self) -> Result<Frame> {
        match self {
            Self::Text(cells) => cells.to_frame(),
            Self::Frame(frame, _) => Ok(frame),
        }
    }
}

/// One reading of an [`Input`].
pub struct Reader {
    pub(crate) head: Frame,
    pub(crate) pieces: Box<dyn Iterator<Item = Result<Piece>> + Send>,
    pub(crate) source: Option<Source>,
}

impl Reader {
    pub(crate) fn of_frames(
        head: Frame,
        frames: impl Iterator<Item = Result<Frame>> + Send + 'static,
        source: Option<Source>,
    ) -> Self {
        let mut top = 0;
        let pieces = frames.flat_map(|frame| {
            let (pieces, error) = frame.map_or_else(
                |error| (None, Some(Err(error))),
                |frame| (Some(frame.pieces(PIECE_CELLS)), None),
            );
            pieces.into_iter().flatten().map(Ok).chain(error)
        });
        let place = move |frame: Result<Frame>| {
            let (frame, start) = (frame?, top);
            top += frame.rows;
            Ok(Piece::Ready(Chunk::Frame(frame, start)))
        };
        Self { head, pieces: Box::new(pieces.map(place)), source }
    }

    /// A frame with its names, notes and types, and no rows.
    pub fn head(&self) -> &Frame {
        &self.head
    }

    fn check_rows(&self, rows: usize) -> Result<()> {
        self.source
            .as_ref()
            .map_or(Ok(()), |source| source.check_shape((rows, self.head.columns.len())))
    }

    /// Runs `work` on each chunk and its number, and gives `take` the results in order.
    pub(crate) fn stream<T: Send>(
        mut self,
        threads: usize,
        work: impl Fn(usize, Chunk) -> Result<T> + Sync,
        mut take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let run = |(number, piece): (usize, Result<Piece>)| {
            let chunk = piece?.into_chunk()?;
            Ok((chunk.len(), work(number, chunk)?))
        };
        let mut rows = 0;
        parallel::stream(threads, self.pieces.by_ref().enumerate(), run, |(len, result)| {
            rows += len;
            take(result)
        })?;
        self.check_rows(rows)
    }

    pub(crate) fn collect<T: Send>(
        self,
        threads: usize,
        work: impl Fn(usize, Chunk) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        let keep = |result| {
            all.push(result);
            Ok(())
        };
        self.stream(threads, work, keep).map(|()| all)
    }

    /// Changes each block on up to `threads` threads, and gives `take` the results in order.
    pub fn map_blocks<T: Send>(
        self,
        threads: usize,
        change: impl Fn(Frame) -> Result<T> + Sync,
        take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        self.stream(threads, |_, chunk| change(chunk.into_frame()?), take)
    }

    /// Its rows in blocks of `height`, and a shorter last one.
    pub fn blocks(mut self, height: usize) -> impl Iterator<Item = Result<Frame>> + Send {
        let (mut waiting, mut rows) = (None, 0);
        let mut next = move || {
            let (mut parts, mut lacking) = (Vec::new(), height);
            while lacking > 0 {
                let read = || self.pieces.next().map(|piece| piece?.into_chunk()?.into_frame());
                let Some(frame): Option<Frame> =
                    waiting.take().map(Ok).or_else(read).transpose()?
                else {
                    self.check_rows(rows)?;
                    break;
                };
                let taken = lacking.min(frame.rows);
                parts.push(frame.rows(0..taken));
                waiting = (taken < frame.rows).then(|| frame.rows(taken..frame.rows));
                (rows, lacking) = (rows + taken, lacking - taken);
            }
            (lacking < height).then(|| Frame::stack(&self.head, &parts, 1)).transpose()
        };
        std::iter::from_fn(move || next().transpose())
    }
}
