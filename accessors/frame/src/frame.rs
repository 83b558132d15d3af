//! A frame in memory.

use std::path::Path;
use std::sync::Arc;

use emberkv_api::{Error, Result, choose, parallel};
use emberkv_matrix::files::Reading;
use emberkv_matrix::{Area, Block};

use crate::column::{Fault, cells};
use crate::{Column, Input, Type, Writer};

/// A block in a table has about so many cells, in whole rows.
const BLOCK_CELLS: usize = 1 << 17;

/// A column's name, and what a metadata frame notes about it.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Field {
    /// Its name.
    pub name: String,
    /// The number of tokens or bins.
    pub distinct: Option<u64>,
    /// What replaces a missing cell.
    pub impute: Option<String>,
}

impl Field {
    /// A field with only a name.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// `C1`, `C2` and so on.
    pub fn defaults(cols: usize) -> Vec<Self> {
        (1..=cols).map(|number| Self::new(format!("C{number}"))).collect()
    }

    pub(crate) fn has_notes(&self) -> bool {
        self.distinct.is_some() || self.impute.is_some()
    }
}

/// Finds columns by name: the one spelt so, or else the one that differs only in case or outer spaces.
pub(crate) struct Names<'a>(&'a [Field], [std::collections::HashMap<String, Option<usize>>; 2]);

impl<'a> Names<'a> {
    const FORMS: [fn(&str) -> String; 2] = [str::to_owned, |name| name.trim().to_lowercase()];

    pub fn of(fields: &'a [Field]) -> Self {
        Self(
            fields,
            Self::FORMS.map(|form| {
                let mut places = std::collections::HashMap::new();
                for (at, field) in fields.iter().enumerate() {
                    places
                        .entry(form(&field.name))
                        .and_modify(|place| *place = None)
                        .or_insert(Some(at));
                }
                places
            }),
        )
    }

    pub fn find(&self, name: &str) -> Result<usize> {
        match self.1.iter().zip(Self::FORMS).find_map(|(places, form)| places.get(&form(name))) {
            Some(place) => place
                .ok_or_else(|| Error::bad_input(format!("several columns are called `{name}`"))),
            None => choose(
                "column",
                name,
                self.0.iter().enumerate().take(1000).map(|(at, field)| (&*field.name, at)),
            ),
        }
    }
}

/// Named, typed columns of one length. Clones and slices share their cells.
#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    pub(crate) fields: Arc<[Field]>,
    pub(crate) columns: Vec<Column>,
    pub(crate) rows: usize,
}

impl Frame {
    /// A frame of `columns`.
    pub fn new(fields: impl Into<Arc<[Field]>>, columns: Vec<Column>) -> Result<Self> {
        let (fields, rows): (Arc<[Field]>, _) =
            (fields.into(), columns.first().map_or(0, |column| column.array.len()));
        if fields.len() != columns.len() || columns.iter().any(|column| column.array.len() != rows)
        {
            return Err(Error::bad_input(
                "a frame needs a name for each column, and columns of one length",
            ));
        }
        Ok(Self { fields, columns, rows })
    }

    /// A frame with no rows.
    pub(crate) fn empty(fields: Vec<Field>, types: &[Type]) -> Result<Self> {
        let column =
            |&kind: &Type| Column { kind, array: arrow_array::new_empty_array(&kind.arrow()) };
        Self::new(fields, types.iter().map(column).collect())
    }

    /// Each column's name and notes.
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// Its columns.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// Each column's type.
    pub fn types(&self) -> Vec<Type> {
        self.columns.iter().map(Column::kind).collect()
    }

    /// Whether any column has a name of its own.
    pub fn has_names(&self) -> bool {
        (1..)
            .zip(self.fields.iter())
            .any(|(number, field): (usize, _)| field.name != format!("C{number}"))
    }

    /// Some of its rows.
    pub(crate) fn rows(&self, rows: std::ops::Range<usize>) -> Self {
        let slice = |column: &Column| Column {
            array: column.array.slice(rows.start, rows.len()),
            ..*column
        };
        Self {
            fields: Arc::clone(&self.fields),
            columns: self.columns.iter().map(slice).collect(),
            rows: rows.len(),
        }
    }

    /// Its rows in pieces of about so many cells.
    pub(crate) fn pieces(self, cells: usize) -> impl Iterator<Item = Self> {
        // Each column of a piece costs as much as some tens of cells.
        let height = (cells / self.columns.len().max(1)).max(64);
        (0..self.rows).step_by(height).map(move |top| self.rows(top..self.rows.min(top + height)))
    }

    /// `head` with the rows of `pieces`, which have its types.
    pub(crate) fn stack(head: &Self, pieces: &[Self], threads: usize) -> Result<Self> {
        if pieces.iter().any(|piece| piece.types() != head.types()) {
            return Err(Error::bad_input("the blocks of a frame differ in their columns"));
        }
        let column = |(at, column): (usize, &Column)| {
            let arrays: Vec<_> = pieces.iter().map(|piece| &*piece.columns[at].array).collect();
            let array = if arrays.is_empty() {
                Ok(column.array.slice(0, 0))
            } else {
                arrow_select::concat::concat(&arrays)
            };
            Ok(Column { array: array.map_err(Error::bad_input)?, ..*column })
        };
        let cells = pieces.iter().map(|piece| piece.rows).sum::<usize>() * head.columns.len();
        let threads = if pieces.len() > 1 && cells > BLOCK_CELLS { threads } else { 1 };
        Self::new(
            Arc::clone(&head.fields),
            parallel::map(threads, head.columns.iter().enumerate(), column)?,
        )
    }

    /// The frames of each band side by side, and the bands one under another. Names are the first band's.
    pub fn grid(bands: &[Vec<Self>]) -> Result<Self> {
        let join = |band: &Vec<Self>| {
            let own = band
                .iter()
                .flat_map(|part| part.fields.iter().zip(std::iter::repeat(part.has_names())));
            let name = |(number, (field, has_name)): (usize, (&Field, bool))| {
                if has_name {
                    field.clone()
                } else {
                    Field { name: format!("C{number}"), ..field.clone() }
                }
            };
            let columns = band.iter().flat_map(|part| part.columns.iter().cloned()).collect();
            Self::new(Vec::from_iter((1..).zip(own).map(name)), columns)
        };
        let bands: Vec<_> = bands.iter().map(join).collect::<Result<_>>()?;
        bands
            .first()
            .map_or_else(|| Self::empty(Vec::new(), &[]), |head| Self::stack(head, &bands, 1))
    }

    /// Bad input that names a cell. The frame's first row is row `top` of a larger one.
    pub(crate) fn error(&self, top: usize, col: usize, (row, cause): Fault) -> Error {
        Error::bad_input(format!(
            "row {}, column `{}`: {cause}",
            top + row + 1,
            self.fields[col].name
        ))
    }

    /// The same cells in other types.
    pub fn cast(&self, types: &[Type]) -> Result<Self> {
        let cast = |(col, (column, &kind)): (usize, (&Column, &Type))| match column.kind == kind {
            true => Ok(column.clone()),
            false => Column::parse(kind, cells(&column.texts()))
                .map_err(|fault| self.error(0, col, fault)),
        };
        Self::new(
            Arc::clone(&self.fields),
            self.columns.iter().zip(types).enumerate().map(cast).collect::<Result<_>>()?,
        )
    }
}

impl Block for Frame {
    fn shape(&self) -> (usize, usize) {
        (self.rows, self.columns.len())
    }

    fn slice(&self, area: &Area) -> Result<Self> {
        area.check(self.shape())?;
        let (fields, columns) =
            (self.fields[area.cols.clone()].into(), self.columns[area.cols.clone()].to_vec());
        Ok(Self { fields, columns, rows: self.rows }.rows(area.rows.clone()))
    }

    fn split(&self, store: &mut dyn FnMut(Area, Self) -> Result<()>) -> Result<()> {
        split(Input::from(self.clone()).open()?, store).map(drop)
    }

    fn join(_: (usize, usize), blocks: Vec<(Area, Self)>) -> Result<Self> {
        let pieces: Vec<_> = blocks.into_iter().map(|(_, block)| block).collect();
        pieces
            .first()
            .map_or_else(|| Self::empty(Vec::new(), &[]), |head| Self::stack(head, &pieces, 1))
    }

    fn read(path: &Path, how: &Reading) -> Result<Self> {
        Input::file(path, how)?.to_frame(emberkv_matrix::files::threads(how.threads))
    }

    fn read_blocks(
        path: &Path,
        how: &Reading,
        store: &mut dyn FnMut(Area, Self) -> Result<()>,
    ) -> Result<(usize, usize)> {
        split(Input::file(path, how)?.open()?, store)
    }

    fn write(&self, path: &Path, format: Option<&str>) -> Result<()> {
        let mut writer = Writer::create(path, format, self)?;
        writer.add(self).and_then(|()| writer.finish()).map(drop)
    }
}

/// Even a frame with no rows gets a block, for its names and types.
fn split(
    reader: crate::Reader,
    store: &mut dyn FnMut(Area, Frame) -> Result<()>,
) -> Result<(usize, usize)> {
    let (head, mut top) = (reader.head().clone(), 0);
    let cols = head.columns.len();
    for block in reader.blocks((BLOCK_CELLS / cols.max(1)).max(16)) {
        let block = block?;
        top += block.rows;
        store(Area { rows: top - block.rows..top, cols: 0..cols }, block)?;
    }
    if top == 0 {
        store(Area::whole((0, cols)), head)?;
    }
    Ok((top, cols))
}
