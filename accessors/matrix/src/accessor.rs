//! The accessor of tables that hold matrices, or frames, as grids of blocks.
//!
//! Each has a directory under its name, and each of its blocks a key of its own.

use std::borrow::Cow;
use std::marker::PhantomData;

use emberkv_api::{Accessor, Bytes, Checkpoint, Configured, Error, Options, Result};
use serde::{Deserialize, Serialize};

use crate::{Area, Block};

const DIRECTORY: &[u8] = b"emberGRD";

/// Where the blocks of one matrix or frame lie.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Directory {
    /// Differs after each put, so that a reader can tell that it has mixed no two of them.
    pub version: u64,
    /// Rows and columns.
    pub shape: (usize, usize),
    /// The place of each block.
    pub blocks: Vec<Area>,
}

/// One value of a table of blocks.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Part<B> {
    Directory(Directory),
    Block(B),
}

/// The accessor of a table of matrices, or of frames.
pub struct Blocks<B>(PhantomData<B>);

impl<B> Default for Blocks<B> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<B: Block> Configured for Blocks<B> {
    const NAME: &'static str = B::KIND;

    fn from_options(options: &Options) -> Result<Self> {
        options.parse(&Options::new()).map(|_| Self::default())
    }
}

impl<B: Block> Accessor for Blocks<B> {
    type Input = Part<B>;
    type Value = Part<B>;
    type Save = Checkpoint;

    fn encode<'a>(&self, part: &'a Part<B>) -> Result<Cow<'a, [u8]>> {
        Ok(Cow::Owned(match part {
            Part::Block(block) => block.to_bytes()?.into(),
            Part::Directory(directory) => {
                [DIRECTORY, &serde_json::to_vec(directory).map_err(Error::bad_input)?].concat()
            }
        }))
    }

    fn decode(&self, bytes: Bytes) -> Result<Part<B>> {
        match bytes.strip_prefix(DIRECTORY) {
            Some(json) => {
                serde_json::from_slice(json).map(Part::Directory).map_err(Error::bad_input)
            }
            None => B::from_bytes(bytes).map(Part::Block),
        }
    }

    fn shrinks(&self) -> bool {
        false
    }
}
