//! The file that says what a save is, and what its other files must hold.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind};
use std::path::{Path, PathBuf};

use emberkv_api::{AtPath, Error, Options, Result, Role, SaveKind};
use serde::{Deserialize, Serialize};

use crate::rows::{Meta, Table};

pub(super) const MANIFEST: &str = "manifest.json";
const MAGIC: &str = "emberkv-save";
const VERSION: u32 = 1;

/// A random number, written in hex because many JSON readers would round it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Id(pub u64);

impl From<Id> for String {
    fn from(id: Id) -> Self {
        format!("{:016x}", id.0)
    }
}

impl TryFrom<String> for Id {
    type Error = std::num::ParseIntError;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        u64::from_str_radix(&hex, 16).map(Self)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    magic: String,
    version: u32,
    pub id: Id,
    pub number: u64,
    pub table: String,
    pub table_id: Id,
    pub accessor: String,
    pub kind: String,
    pub role: Role,
    /// The save that must be loaded before this one.
    pub follows: Option<Id>,
    pub format: String,
    pub day: Option<u32>,
    pub mark: Option<u64>,
    pub rows: u64,
    pub options: Options,
    /// By path within the save.
    pub files: BTreeMap<PathBuf, Digest>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Digest {
    pub bytes: u64,
    pub crc32: u32,
}

impl Manifest {
    /// The manifest of the table's next save, with no files yet.
    pub fn new(table: &Table, meta: &Meta, kind: &impl SaveKind, format: &str, rows: u64) -> Self {
        Self {
            magic: MAGIC.to_owned(),
            version: VERSION,
            id: Id(fastrand::u64(..)),
            number: meta.saves + 1,
            table: table.name.clone(),
            table_id: Id(meta.id),
            accessor: meta.accessor.clone(),
            kind: kind.name().to_owned(),
            role: kind.role(),
            follows: match kind.role() {
                Role::Delta => meta.last_delta.map(Id),
                Role::Changes => meta.last_changes.map(Id),
                _ => None,
            },
            format: format.to_owned(),
            day: meta.clock.day(),
            mark: meta.mark,
            rows,
            options: meta.options.clone(),
            files: BTreeMap::new(),
        }
    }

    /// The manifest in `dir`, if it has one of ours.
    pub fn read(dir: &Path) -> Result<Option<Self>> {
        let path = dir.join(MANIFEST);
        let text = match fs::read_to_string(&path) {
            Ok(text) if text.contains(MAGIC) => text,
            Ok(_) => return Ok(None),
            Err(error) => match error.kind() {
                ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidData => {
                    return Ok(None);
                }
                _ => return Err(error).at(&path),
            },
        };
        let unreadable = |cause| Error::bad_input(format!("{}: {cause}", path.display()));
        let fields: serde_json::Value = serde_json::from_str(&text).map_err(unreadable)?;
        if fields["version"] != VERSION {
            return Err(Error::Version(format!(
                "{} has version {}, and this release reads version {VERSION}",
                path.display(),
                fields["version"]
            )));
        }
        serde_json::from_value(fields).map(Some).map_err(unreadable)
    }
}

impl Digest {
    pub fn of(path: &Path) -> Result<Self> {
        let mut file = BufReader::with_capacity(64 << 10, File::open(path).at(path)?);
        let (mut bytes, mut hasher) = (0, crc32fast::Hasher::new());
        while let block @ [_, ..] = file.fill_buf().at(path)? {
            let len = block.len();
            hasher.update(block);
            file.consume(len);
            bytes += len as u64;
        }
        Ok(Self { bytes, crc32: hasher.finalize() })
    }
}
