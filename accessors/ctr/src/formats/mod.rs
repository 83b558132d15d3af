//! The files that CTR rows are saved in.

mod paddle_writer;
mod parts;

use emberkv_api::{Result, RowWriter, SaveTarget, choose};

use crate::{Ctr, Save};

pub(crate) fn writer<'a>(
    ctr: &'a Ctr,
    kind: Save,
    to: &SaveTarget<'_>,
) -> Result<Box<dyn RowWriter + 'a>> {
    choose("format", to.format.unwrap_or("paddle"), [("paddle", ())])?;
    Ok(Box::new(paddle_writer::PaddleWriter::new(ctr, kind, to)?))
}
