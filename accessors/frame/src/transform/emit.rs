//! From staged cells to the cells of the matrix: omit, impute, bin and dummycode.

use std::borrow::Cow;
use std::ops::Range;

use emberkv_api::{Error, Result, parallel};
use emberkv_matrix::{Cell, Matrix};

use super::spec::Coding;
use super::stage::{is_missing, stage};
use super::{Encoder, Part};
use crate::input::{Chunk, PIECE_CELLS};
use crate::texts::Texts;
use crate::{Frame, Type};

/// What tokens are staged as.
#[derive(Clone, Copy)]
pub(super) enum Ids<'a> {
    Codes,
    /// Their ids in the encoder's dictionaries.
    Own,
    /// Other ids, with the code of each in each column.
    Foreign(&'a [Vec<u32>]),
}

/// Some rows of staged cells.
pub(super) struct Staged<'a> {
    pub rows: usize,
    /// Which of the encoder's columns it has.
    pub cols: Range<usize>,
    pub columns: Vec<Cow<'a, [f64]>>,
    pub ids: Ids<'a>,
    /// The rows that stay, if any go.
    pub kept: Option<Vec<usize>>,
}

impl Staged<'_> {
    fn height(&self) -> usize {
        self.kept.as_ref().map_or(self.rows, Vec::len)
    }
}

impl Encoder {
    /// Stages tokens by its own ids. `place` finds one of its columns in the chunk.
    pub(super) fn stage(
        &self,
        chunk: &Chunk,
        cols: Range<usize>,
        place: impl Fn(usize) -> usize,
    ) -> Result<Staged<'static>> {
        let column = |col: usize| {
            let (mut out, tokens) = (vec![0.0; chunk.len()], &self.learnt[col].tokens);
            let look_up = |texts: &Texts<'_>, kind: Type, out: &mut [f64]| {
                for row in tokens.dictionary.find_short(texts, out) {
                    let id = tokens.dictionary.find(&texts.bytes, texts.spans[row].clone());
                    out[row] = id.map_or(f64::NAN, |id| f64::from(id as u32));
                }
                for (out, span) in out.iter_mut().zip(&texts.spans).filter(|_| kind.is_number()) {
                    if out.is_nan()
                        && !span.is_empty()
                        && let Some(id) = tokens.twin(&texts.bytes[span.clone()])
                    {
                        *out = f64::from(id as u32);
                    }
                }
            };
            let (coding, learnt) = (self.plan.steps[col].coding, Some(self.plan.types[col]));
            stage(chunk, place(col), (coding, learnt), &mut out, look_up).map(|()| Cow::Owned(out))
        };
        Ok(self.staged(
            chunk.len(),
            cols.clone(),
            cols.map(column).collect::<Result<_>>()?,
            Ids::Own,
        ))
    }

    pub(super) fn staged<'a>(
        &self,
        rows: usize,
        cols: Range<usize>,
        columns: Vec<Cow<'a, [f64]>>,
        ids: Ids<'a>,
    ) -> Staged<'a> {
        let omitting: Vec<_> = columns
            .iter()
            .zip(&self.plan.steps[cols.clone()])
            .filter(|(_, step)| step.omit)
            .collect();
        let stays = |row: &usize| !omitting.iter().any(|(column, _)| is_missing(column[*row]));
        let kept = (!omitting.is_empty()).then(|| (0..rows).filter(stays).collect());
        Staged { rows, cols, columns, ids, kept }
    }

    /// The code of each id that a column's tokens are staged as.
    pub(super) fn codes_of<'a>(&'a self, staged: &Staged<'a>, col: usize) -> Option<&'a [u32]> {
        match staged.ids {
            Ids::Own if self.plan.steps[col].coding == Coding::Recode => {
                Some(&self.learnt[col].tokens.codes)
            }
            Ids::Foreign(codes) if self.plan.steps[col].coding == Coding::Recode => {
                Some(&codes[col])
            }
            _ => None,
        }
    }

    /// Gives `put` each row that stays, counted among those, with its value or code in one column.
    #[inline]
    fn for_each_code(&self, staged: &Staged<'_>, col: usize, mut put: impl FnMut(usize, f64)) {
        let (values, fill, edges) =
            (&*staged.columns[col - staged.cols.start], self.fills[col], &self.learnt[col].edges);
        let kept =
            staged.kept.as_ref().map(|kept| Vec::from_iter(kept.iter().map(|&row| values[row])));
        let values = kept.as_deref().unwrap_or(values).iter().copied().enumerate();
        let filled = |value: f64| if value.is_nan() { fill } else { value };
        match (self.plan.steps[col].coding, self.codes_of(staged, col), &edges[..]) {
            (Coding::Recode, Some(codes), _) => {
                values.for_each(|(row, id)| {
                    put(row, if id.is_nan() { fill } else { codes[id as u32 as usize].into() })
                });
            }
            (Coding::EquiWidth(_) | Coding::EquiHeight(_), _, []) => {
                values.for_each(|(row, _)| put(row, f64::NAN))
            }
            (Coding::EquiWidth(_), _, &[low, .., high]) if low < high => {
                let bins = (edges.len() - 1) as f64;
                values.for_each(|(row, value)| {
                    put(row, ((filled(value) - low) / (high - low) * bins).ceil().clamp(1.0, bins))
                });
            }
            (Coding::EquiWidth(_) | Coding::EquiHeight(_), _, [_, inner @ .., _]) => values
                .for_each(|(row, value)| {
                    let value = filled(value);
                    put(
                        row,
                        if value.is_nan() {
                            value
                        } else {
                            (inner.partition_point(|&edge| edge < value) + 1) as f64
                        },
                    );
                }),
            _ => values.for_each(|(row, value)| put(row, filled(value))),
        }
    }

    /// Gives `put` each cell that may not be 0, column by column.
    #[inline]
    fn for_each_cell(&self, staged: &Staged<'_>, mut put: impl FnMut(usize, usize, f64)) {
        for col in staged.cols.clone() {
            let start = self.starts[col] - self.starts[staged.cols.start];
            match self.plan.steps[col].dummycode {
                true => self.for_each_code(staged, col, |row, code| {
                    if !code.is_nan() {
                        put(row, start + code as usize - 1, 1.0)
                    }
                }),
                false => self.for_each_code(staged, col, |row, value| put(row, start, value)),
            }
        }
    }

    /// Whether dummycoding leaves most cells 0.
    pub fn is_sparse(&self) -> bool {
        Matrix::suits_sparse(1, self.width(), self.plan.cols())
    }

    /// The matrix of the columns `cols` in `pieces`, one below the other.
    pub(super) fn emit(
        &self,
        pieces: &[Staged<'_>],
        cols: Range<usize>,
        sparse: Option<bool>,
        threads: usize,
    ) -> Result<Matrix> {
        let (rows, width) = (
            pieces.iter().map(Staged::height).sum(),
            self.starts[cols.end] - self.starts[cols.start],
        );
        if sparse.unwrap_or_else(|| self.is_sparse()) {
            let tops = pieces
                .iter()
                .scan(0, |top, piece| Some((std::mem::replace(top, *top + piece.height()), piece)));
            let cells = parallel::map(threads, tops, |(top, piece)| {
                let (mut cells, mut counts) = (
                    vec![Cell::new(0, 0, 0.0); piece.height() * cols.len()],
                    vec![0; piece.height()],
                );
                self.for_each_cell(piece, |row, col, value| {
                    cells[row * cols.len() + counts[row]] = Cell::new(top + row, col, value);
                    counts[row] += 1;
                });
                cells.retain(|cell| cell.value != 0.0);
                Ok(cells)
            })?;
            return Matrix::sparse(rows, width, cells.into_iter().flatten());
        }
        Matrix::dense_with(rows, width, |mut rest| {
            let shares = pieces.iter().map(|piece| {
                (piece, rest.split_off_mut(..piece.height() * width).unwrap_or_default())
            });
            let fill = |(piece, out): (_, &mut [f64])| {
                self.for_each_cell(piece, |row, col, value| out[row * width + col] = value);
                Ok(())
            };
            parallel::map(threads, shares, fill).map(drop)
        })
    }

    /// The dense matrix of a frame that loses no rows. Each piece is staged just before it is needed.
    pub(super) fn emit_directly(
        &self,
        frame: &Frame,
        places: &[usize],
        threads: usize,
    ) -> Result<Matrix> {
        let (width, height) = (self.width(), (PIECE_CELLS / places.len().max(1)).max(16));
        Matrix::dense_with(frame.rows, width, |out| {
            let fill = |(top, out): (usize, &mut [f64])| {
                let chunk = Chunk::Frame(frame.rows(top..top + out.len() / width), top);
                let staged = self.stage(&chunk, 0..places.len(), |col| places[col])?;
                self.for_each_cell(&staged, |row, col, value| out[row * width + col] = value);
                Ok(())
            };
            parallel::map(
                threads,
                (0..).step_by(height).zip(out.chunks_mut(height * width.max(1))),
                fill,
            )
            .map(drop)
        })
    }

    /// Whether any row may be dropped.
    pub fn omits(&self) -> bool {
        self.plan.steps.iter().any(|step| step.omit)
    }

    /// The rows of the whole frame that omit drops because of this part.
    pub fn omitted(&self, part: Part<'_>) -> Result<Vec<usize>> {
        let (chunk, cols) = part.chunk(&self.plan)?;
        let mut is_dropped = vec![false; chunk.len()];
        for col in cols.filter(|&col| self.plan.steps[col].omit) {
            let texts = chunk.texts(col - part.left, None);
            is_dropped
                .iter_mut()
                .zip(texts.spans)
                .for_each(|(is_dropped, span)| *is_dropped |= span.is_empty());
        }
        Ok((part.top..)
            .zip(is_dropped)
            .filter_map(|(row, is_dropped)| is_dropped.then_some(row))
            .collect())
    }

    /// A part's rectangle of the matrix, without the rows that any part has [`omitted`](Self::omitted).
    pub fn apply_part(
        &self,
        part: Part<'_>,
        omitted: &[usize],
        sparse: Option<bool>,
    ) -> Result<Matrix> {
        let ((chunk, cols), omitted) =
            (part.chunk(&self.plan)?, std::collections::HashSet::<_>::from_iter(omitted));
        let staged = self.stage(&chunk, cols.clone(), |col| col - part.left)?;
        let kept =
            Some((0..staged.rows).filter(|row| !omitted.contains(&(part.top + row))).collect());
        self.emit(&[Staged { kept, ..staged }], cols, sparse, 1)
    }

    /// The matrix of columns from [`Encoding::staged`](super::Encoding::staged).
    pub fn assemble(
        &self,
        columns: &[Matrix],
        sparse: Option<bool>,
        threads: usize,
    ) -> Result<Matrix> {
        let (rows, cols) = (columns.first().map_or(0, |column| column.shape().0), self.plan.cols());
        if columns.len() != cols || columns.iter().any(|column| column.shape() != (rows, 1)) {
            return Err(Error::bad_input("staged columns differ in number or length"));
        }
        let (columns, height) = (
            columns.iter().map(Matrix::values).collect::<Result<Vec<_>>>()?,
            (PIECE_CELLS / cols.max(1)).max(16),
        );
        let piece = |top: usize| {
            let rows = top..rows.min(top + height);
            self.staged(
                rows.len(),
                0..cols,
                columns.iter().map(|column| column[rows.clone()].into()).collect(),
                Ids::Codes,
            )
        };
        self.emit(&Vec::from_iter((0..rows).step_by(height).map(piece)), 0..cols, sparse, threads)
    }
}
