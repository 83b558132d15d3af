//! Tables of matrices, or of frames, each of which is a grid of blocks.

use emberkv_api::{Bytes, Error, Result};
use emberkv_matrix::{Area, Block, Blocks, Directory, Part};

use crate::{Batch, Matrix, Store, Table};

/// What a block's key has after the name and a zero byte.
const NUMBER_BYTES: usize = 4;

/// Matrices or frames by name. A put replaces all of one at once, and a get can read part of one.
///
/// A name is up to 1,000 bytes, none of which is zero.
#[derive(Clone)]
pub struct BlockTable<B>(Table<Blocks<B>>);

impl Store {
    /// Opens or creates the table of matrices `name`.
    pub fn matrices(&self, name: &str) -> Result<BlockTable<Matrix>> {
        self.blocks(name)
    }

    /// Opens or creates a table of anything that can be cut into blocks.
    pub fn blocks<B: Block>(&self, name: &str) -> Result<BlockTable<B>> {
        self.table(name, Blocks::default()).map(BlockTable)
    }
}

fn checked(name: &[u8]) -> Result<&[u8]> {
    if name.len() > 1000 || name.contains(&0) {
        let start = name[..name.len().min(40)].escape_ascii();
        return Err(Error::bad_input(format!(
            "the name \"{start}\" has a zero byte or over 1,000 bytes"
        )));
    }
    Ok(name)
}

fn block_key(name: &[u8], number: usize) -> Vec<u8> {
    [name, &[0], &(number as u32).to_be_bytes()].concat()
}

impl<B: Block> BlockTable<B> {
    /// The table underneath, for passes, imports and exports.
    pub fn table(&self) -> &Table<Blocks<B>> {
        &self.0
    }

    /// Stores `value` under `name`.
    pub fn put(&self, name: impl AsRef<[u8]>, value: &B) -> Result<()> {
        self.put_blocks(name, |store| value.split(store).map(|()| value.shape()))
    }

    /// The same for one that need not fit in memory: `produce` hands over its blocks, and returns its shape.
    pub fn put_blocks(
        &self,
        name: impl AsRef<[u8]>,
        produce: impl FnOnce(&mut dyn FnMut(Area, B) -> Result<()>) -> Result<(usize, usize)>,
    ) -> Result<()> {
        let (name, mut batch, mut blocks) = (checked(name.as_ref())?, self.0.batch()?, Vec::new());
        let shape = produce(&mut |area, block| {
            batch.put(block_key(name, blocks.len()), &Part::Block(block))?;
            blocks.push(area);
            Ok(())
        })?;
        let (count, version) = (blocks.len(), crate::process::random_id());
        batch.put(name, &Part::Directory(Directory { version, shape, blocks }))?;
        self.replace(name, count, batch).map(drop)
    }

    /// Deletes `name`, and returns whether it was there.
    pub fn delete(&self, name: impl AsRef<[u8]>) -> Result<bool> {
        let (name, mut batch) = (checked(name.as_ref())?, self.0.batch()?);
        batch.delete(name)?;
        self.replace(name, 0, batch)
    }

    /// Applies `batch`, and with it deletes the old blocks after the first `count`.
    fn replace(&self, name: &[u8], count: usize, mut batch: Batch<'_, Blocks<B>>) -> Result<bool> {
        let (_turn, old) = (self.0.turn(), self.directory(name)?);
        for number in count..old.as_ref().map_or(0, |old| old.blocks.len()) {
            batch.delete(block_key(name, number))?;
        }
        batch.apply().map(|()| old.is_some())
    }

    fn directory(&self, name: &[u8]) -> Result<Option<Directory>> {
        match self.0.get(checked(name)?)? {
            Some(Part::Directory(directory)) => Ok(Some(directory)),
            Some(Part::Block(_)) => Err(self.broken(name)),
            None => Ok(None),
        }
    }

    fn broken(&self, name: &[u8]) -> Error {
        Error::corrupt(
            &self.0.shared().dir,
            format_args!("\"{}\" lacks a block or its directory", name.escape_ascii()),
        )
    }

    /// The rows and columns of `name`.
    pub fn shape(&self, name: impl AsRef<[u8]>) -> Result<Option<(usize, usize)>> {
        Ok(self.directory(name.as_ref())?.map(|directory| directory.shape))
    }

    /// All of `name`.
    pub fn get(&self, name: impl AsRef<[u8]>) -> Result<Option<B>> {
        self.get_area(name, Area::whole)
    }

    /// The part of `name` that `pick` chooses from its shape. Only the blocks there are read.
    pub fn get_area(
        &self,
        name: impl AsRef<[u8]>,
        pick: impl Fn((usize, usize)) -> Area,
    ) -> Result<Option<B>> {
        let name = name.as_ref();
        while let Some(directory) = self.directory(name)? {
            let wanted = pick(directory.shape);
            wanted
                .check(directory.shape)
                .map_err(|error| crate::keyed::Item::blame(name, error))?;
            let parts = self.parts(name, &directory, &wanted);
            // If a put came in between, the blocks are of both.
            if self.directory(name)?.is_some_and(|now| now.version == directory.version) {
                return B::join(wanted.shape(), parts?).map(Some);
            }
        }
        Ok(None)
    }

    fn parts(&self, name: &[u8], directory: &Directory, wanted: &Area) -> Result<Vec<(Area, B)>> {
        let block = |number| match self.0.get(block_key(name, number))? {
            Some(Part::Block(block)) => Ok(block),
            _ => Err(self.broken(name)),
        };
        let mut parts = Vec::new();
        for (number, area) in directory.blocks.iter().enumerate() {
            if let Some((inside, place)) = area.overlap(wanted).zip(wanted.overlap(area)) {
                let block = block(number)?;
                parts.push((
                    place,
                    if inside.shape() == block.shape() { block } else { block.slice(&inside)? },
                ));
            }
        }
        // Even with no cells, a frame has its names and types.
        if wanted.rows.is_empty()
            && !directory.blocks.is_empty()
            && directory.blocks[0].cols == (0..directory.shape.1)
        {
            let inside = Area { rows: 0..0, cols: wanted.cols.clone() };
            parts.push((Area::whole(inside.shape()), block(0)?.slice(&inside)?));
        }
        Ok(parts)
    }

    /// The names that start with `prefix`, in order.
    pub fn names(&self, prefix: impl AsRef<[u8]>) -> Result<impl Iterator<Item = Result<Bytes>>> {
        let is_block =
            |key: &Bytes| key.len().checked_sub(1 + NUMBER_BYTES).is_some_and(|at| key[at] == 0);
        Ok(self.0.prefix(prefix)?.keys().filter(move |key| !key.as_ref().is_ok_and(is_block)))
    }
}
