//! The frame around stored metadata: a magic number, a format version, the bytes and a checksum.

use std::path::Path;

use emberkv_api::{Error, Result};

const VERSION: u32 = 1;

pub(crate) type Magic = [u8; 8];

/// The first twelve bytes of every stored file.
pub(crate) fn header(magic: &Magic) -> Vec<u8> {
    [&magic[..], &VERSION.to_le_bytes()].concat()
}

pub(crate) fn seal(magic: &Magic, payload: &[u8]) -> Vec<u8> {
    let mut sealed = header(magic);
    sealed.extend_from_slice(payload);
    sealed.extend_from_slice(&crc32fast::hash(&sealed).to_le_bytes());
    sealed
}

/// The payload of `sealed`, which was read from `path`.
pub(crate) fn unseal<'a>(path: &Path, magic: &Magic, sealed: &'a [u8]) -> Result<&'a [u8]> {
    let intact = sealed
        .split_last_chunk()
        .filter(|(covered, crc)| crc32fast::hash(covered) == u32::from_le_bytes(**crc))
        .and_then(|(covered, _)| covered.strip_prefix(magic)?.split_first_chunk());
    let (version, payload) = intact.ok_or_else(|| Error::corrupt(path, "its checksum is wrong"))?;
    match u32::from_le_bytes(*version) {
        VERSION => Ok(payload),
        other => Err(Error::Version(format!(
            "{} has format {other}, and this release reads format {VERSION}; upgrade emberkv",
            path.display()
        ))),
    }
}
