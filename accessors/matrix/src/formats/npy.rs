//! NumPy's `.npy` files of real numbers. An array of one dimension is a column.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};

use emberkv_api::{AtPath, Result};
use npyz::{DType, NpyFile, Order, TypeChar};

use super::Bands;
use crate::files::{Source, Target};
use crate::{Cells, Matrix, Op};

/// npyz trusts a header's length, nesting and sizes, so this sees to it that they are small.
fn has_modest_header(start: &[u8]) -> bool {
    let header = match start {
        [_, _, _, _, _, _, 1, _, a, b, rest @ ..]
        | [_, _, _, _, _, _, _, _, a, b, 0, 0, rest @ ..] => {
            rest.get(..usize::from(u16::from_le_bytes([*a, *b])))
        }
        _ => None,
    };
    header.is_some_and(|header| {
        let count = |bytes: &[u8]| header.iter().filter(|byte| bytes.contains(byte)).count();
        count(b"([{") <= 2 && count(b"0123456789") <= 19 && count(b"xX") == 0
    })
}

pub(super) fn read(source: &Source, band_cells: usize, take: Bands<'_>) -> Result<()> {
    let path = &source.parts[0];
    let mut file = BufReader::with_capacity(64 << 10, File::open(path).at(path)?);
    if !has_modest_header(file.fill_buf().at(path)?) {
        return Err(source.error("offset 0: it is not a .npy file of a matrix of numbers"));
    }
    let header = npyz::NpyHeader::from_reader(&mut file).map_err(|cause| source.error(cause))?;
    let (rows, cols) = match *header.shape() {
        [] => (1, 1),
        [rows] => (rows as usize, 1),
        [rows, cols] => (rows as usize, cols as usize),
        ref other => {
            return Err(source.error(format_args!("it has {} dimensions, not 2", other.len())));
        }
    };
    let refuse_type =
        || source.error(format_args!("it holds {}, not real numbers", header.dtype().descr()));
    let DType::Plain(kind) = header.dtype() else { return Err(refuse_type()) };
    let body = path.metadata().at(path)?.len().saturating_sub(file.stream_position().at(path)?);
    if header.len().checked_mul(kind.size_field()) != Some(body) && !kind.uses_pickled_array() {
        return Err(source
            .error(format_args!("its {body} bytes of data are not {rows} × {cols} of {kind}")));
    }
    let fill: fn(NpyFile<&mut BufReader<File>>, &mut [f64]) -> _ =
        match (kind.type_char(), kind.size_field()) {
            _ if kind.to_string() == "<f8" => {
                |file, out| Read::read_exact(&mut file.into_inner(), bytemuck::cast_slice_mut(out))
            }
            (TypeChar::Float, 8) => |file, out| convert(file, out, |value: f64| value),
            (TypeChar::Float, 4) => |file, out| convert(file, out, |value: f32| value.into()),
            (TypeChar::Int, 8) => |file, out| convert(file, out, |value: i64| value as f64),
            (TypeChar::Int, 4) => |file, out| convert(file, out, |value: i32| value.into()),
            (TypeChar::Int, 2) => |file, out| convert(file, out, |value: i16| value.into()),
            (TypeChar::Int, 1) => |file, out| convert(file, out, |value: i8| value.into()),
            (TypeChar::Uint, 8) => |file, out| convert(file, out, |value: u64| value as f64),
            (TypeChar::Uint, 4) => |file, out| convert(file, out, |value: u32| value.into()),
            (TypeChar::Uint, 2) => |file, out| convert(file, out, |value: u16| value.into()),
            (TypeChar::Uint, 1) => |file, out| convert(file, out, |value: u8| value.into()),
            (TypeChar::Bool, 1) => |file, out| convert(file, out, |value: bool| value.into()),
            _ => return Err(refuse_type()),
        };
    let mut next = |rows, cols| {
        Matrix::dense_with(rows, cols, |out| {
            fill(NpyFile::with_header(header.clone(), &mut file), out).at(path)
        })
    };
    if header.order() == Order::Fortran {
        return take(Op::Transpose.apply(&[next(cols, rows)?], 1)?);
    }
    let height = band_cells.checked_div(cols).unwrap_or(rows).max(1);
    (0..rows.max(1)).step_by(height).try_for_each(|top| take(next(height.min(rows - top), cols)?))
}

fn convert<T: npyz::Deserialize>(
    file: NpyFile<&mut BufReader<File>>,
    out: &mut [f64],
    widen: impl Fn(T) -> f64,
) -> std::io::Result<()> {
    let values = file.data::<T>().map_err(std::io::Error::other)?;
    out.iter_mut().zip(values).try_for_each(|(out, value)| value.map(|value| *out = widen(value)))
}

/// The 128 bytes before the data.
pub(super) fn header(shape: (usize, usize)) -> Vec<u8> {
    let fields = format!("{{'descr': '<f8', 'fortran_order': False, 'shape': {shape:?}}}");
    [b"\x93NUMPY\x01\x00\x76\x00", format!("{fields:117}\n").as_bytes()].concat()
}

pub(super) fn write(matrix: &Matrix, target: &mut Target) -> Result<()> {
    if let Cells::Dense(values) = matrix.cells() {
        return target.append(bytemuck::cast_slice(values));
    }
    matrix.for_each_row(0..matrix.shape().0, |row| {
        target.buffer.extend_from_slice(bytemuck::cast_slice(row));
        target.drain()
    })
}
