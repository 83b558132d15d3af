//! The file that says what a save is, and what its other files must hold.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind};
use std::path::{Path, PathBuf};

use emberkv_api::{AtPath, Clock, Error, Options, Result, Role, SaveKind};
use serde::{Deserialize, Serialize};

use super::Watch;
use crate::parallel;
use crate::store::Shared;
use crate::table::{Core, Meta};

pub(super) const MANIFEST: &str = "manifest.json";
const MAGIC: &str = "emberkv-save";
const CHECKSUM: &str = "manifest_crc32";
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
    /// The policy that made it, and may delete it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    /// The save that must be loaded before this one.
    pub follows: Option<Id>,
    pub format: String,
    /// The last base or delta, and the last `changes` save, before this one.
    after_delta: Option<Id>,
    after_changes: Option<Id>,
    #[serde(flatten)]
    pub clock: Clock,
    pub mark: Option<u64>,
    /// The batches that the table had taken, which is Adam's step.
    pub batches: u64,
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

/// The last saves of another table that a table has caught up with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Position {
    number: u64,
    delta: Option<Id>,
    changes: Option<Id>,
}

/// The accessor and options that the save at `path` was made with, if it has a manifest.
#[cfg(feature = "cli")]
pub(crate) fn saved_accessor(path: &Path) -> Result<Option<(String, Options)>> {
    Ok(Manifest::find(path)?.map(|(_, manifest)| (manifest.accessor, manifest.options)))
}

impl Manifest {
    /// The save that `path` is, or is all the rows of: its directory and manifest.
    pub fn find(path: &Path) -> Result<Option<(PathBuf, Self)>> {
        if let Some(manifest) = Self::read(path)? {
            return Ok(Some((path.to_owned(), manifest)));
        }
        let full = path.canonicalize().at(path)?;
        let Some((dir, name)) = full.parent().zip(full.file_name()) else { return Ok(None) };
        let lists_it = |manifest: &Self| manifest.files.keys().any(|file| file.starts_with(name));
        // A loose file may lie beside another program's manifest.
        let beside = if full.is_dir() { Self::read(dir)? } else { Self::read(dir).unwrap_or(None) };
        Ok(beside.filter(lists_it).map(|manifest| (dir.to_owned(), manifest)))
    }

    /// Fails unless a table with `meta` has this save's accessor, and agrees with it in `names`.
    pub fn check_options(&self, meta: &Meta, names: &[&str]) -> Result<(), String> {
        if self.accessor != meta.accessor {
            return Err(format!(
                "it is of a {} table, and this is a {} table",
                self.accessor, meta.accessor
            ));
        }
        names.iter().try_for_each(|name| match self.options.get(name).zip(meta.options.get(name)) {
            Some((theirs, ours)) if theirs != ours => {
                Err(format!("it was saved with {name} = {theirs}, and the table has {ours}"))
            }
            _ => Ok(()),
        })
    }

    /// The text of the file, which ends with a checksum of the rest.
    pub fn text(&self) -> String {
        let mut fields = serde_json::to_value(self).expect("a manifest is plain data");
        fields[CHECKSUM] = checksum(&fields).into();
        format!("{fields:#}\n")
    }

    /// Fails unless each file in `dir` is as it was saved.
    pub fn verify(&self, dir: &Path, store: &Shared, watch: Watch<'_>) -> Result<()> {
        let check = |&(file, saved): &(&PathBuf, &Digest)| {
            watch.carry_on(store)?;
            let path = dir.join(file);
            let cause = match path.is_file().then(|| Digest::of(&path)).transpose()? {
                Some(found) if found == *saved => return Ok(()),
                Some(found) if found.bytes == saved.bytes => {
                    "has changed since it was saved".to_owned()
                }
                Some(found) => {
                    format!("has {} bytes, and was saved with {}", found.bytes, saved.bytes)
                }
                None => "is missing".to_owned(),
            };
            Err(Error::bad_input(format!(
                "{} {cause}; if that is meant, remove {MANIFEST}",
                path.display()
            )))
        };
        parallel::map(store.threads, &Vec::from_iter(&self.files), check).map(drop)
    }

    /// Where a table at `from` is after importing this save, or why it must not.
    pub fn follow_on(&self, from: Position) -> Result<Position, String> {
        let (number, this) = (self.number, Some(self.id));
        let (last, to) = match self.role {
            Role::Extract => return Ok(from),
            // An export takes no number of its own, so the next save may have the same.
            Role::Whole => {
                return Ok(Position {
                    number: number - 1,
                    delta: self.after_delta,
                    changes: self.after_changes,
                });
            }
            Role::Base => return Ok(Position { number, delta: this, ..from }),
            Role::Delta => (from.delta, Position { number, delta: this, ..from }),
            Role::Changes => (from.changes, Position { number, changes: this, ..from }),
        };
        if last == this || number <= from.number {
            Err(format!(
                "it is save {number}, and the table has already imported that or a later one"
            ))
        } else if self.follows.is_some() && self.follows != last {
            Err(format!(
                "it is save {number}, and follows one that the table has not imported; import that first, or remove {MANIFEST} to go without"
            ))
        } else {
            Ok(to)
        }
    }

    /// The manifest of the table's next save, with no files yet.
    pub fn new(table: &Core, meta: &Meta, kind: &impl SaveKind, format: &str, rows: u64) -> Self {
        Self {
            magic: MAGIC.to_owned(),
            version: VERSION,
            id: Id(crate::process::random_id()),
            number: meta.saves + 1,
            table: table.name.clone(),
            table_id: Id(meta.id),
            accessor: meta.accessor.clone(),
            kind: kind.name().to_owned(),
            role: kind.role(),
            policy: None,
            follows: match kind.role() {
                Role::Delta => meta.last_delta.map(Id),
                Role::Changes => meta.last_changes.map(Id),
                _ => None,
            },
            format: format.to_owned(),
            after_delta: meta.last_delta.map(Id),
            after_changes: meta.last_changes.map(Id),
            clock: meta.clock,
            mark: meta.mark,
            batches: meta.batches,
            rows,
            options: meta.options.clone(),
            files: BTreeMap::new(),
        }
    }

    /// The manifest in `dir`, if it has one of ours.
    pub fn read(dir: &Path) -> Result<Option<Self>> {
        let path = dir.join(MANIFEST);
        let bytes = match fs::read(&path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(None);
            }
            bytes => bytes.at(&path)?,
        };
        let unreadable = |cause: &dyn std::fmt::Display| {
            Error::bad_input(format!("{} is damaged: {cause}", path.display()))
        };
        let mut fields: serde_json::Value =
            serde_json::from_slice(&bytes).map_err(|cause| unreadable(&cause))?;
        let saved_checksum =
            fields.as_object_mut().and_then(|fields| fields.shift_remove(CHECKSUM));
        if fields["magic"] != MAGIC && saved_checksum.is_none() {
            return Ok(None);
        }
        if fields["version"] != VERSION {
            return Err(Error::Version(format!(
                "{} has version {}, and this release reads version {VERSION}",
                path.display(),
                fields["version"]
            )));
        }
        if saved_checksum != Some(checksum(&fields).into()) {
            return Err(unreadable(&"its checksum is wrong"));
        }
        serde_json::from_value(fields).map(Some).map_err(|cause| unreadable(&cause))
    }
}

fn checksum(fields: &serde_json::Value) -> u32 {
    crc32fast::hash(fields.to_string().as_bytes())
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
