//! A key with its value or tombstone, as every part of a keyed table passes it around.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::{Buf, Bytes};
use emberkv_api::{Error, Result};

use super::blob::Blob;
use crate::cold::files::Files;

const LONGEST_KEY: usize = 1 << 10;
pub(crate) const LARGEST_VALUE: u64 = 16 << 30;
/// That of the system's allocations, and of Arrow's widest type.
const ALIGNMENT: usize = 16;

/// Milliseconds since 1970.
#[derive(Clone, Copy)]
pub(crate) struct Now(pub u64);

impl Now {
    pub fn new() -> Self {
        Self(SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64))
    }
}

#[derive(Clone)]
pub(crate) struct Item {
    /// The key, and then the value unless that is in `blob`.
    pub bytes: Bytes,
    pub key_len: u16,
    pub is_tombstone: bool,
    /// When it was put, in milliseconds since 1970.
    pub written: u64,
    pub blob: Option<Arc<Blob>>,
}

/// `key` and then `value`. A short pair lies beside its reference count, which spares an
/// allocation for each put and a cache miss for each get.
pub(super) fn joined(key: &[u8], value: &[u8]) -> Bytes {
    fn within<const ROOM: usize>(key: &[u8], value: &[u8]) -> Bytes {
        let mut room = [0; ROOM];
        room[..key.len()].copy_from_slice(key);
        room[key.len()..][..value.len()].copy_from_slice(value);
        let mut bytes = Bytes::from_owner(room);
        bytes.truncate(key.len() + value.len());
        bytes
    }
    match key.len() + value.len() {
        ..=32 => within::<32>(key, value),
        33..=64 => within::<64>(key, value),
        65..=96 => within::<96>(key, value),
        97..=128 => within::<128>(key, value),
        129..=160 => within::<160>(key, value),
        161..=192 => within::<192>(key, value),
        _ => {
            let mut bytes = room_after(key, value.len());
            bytes.extend_from_slice(value);
            without_padding(bytes, key)
        }
    }
}

/// Padding and `key`, with room for a value that matrices and frames can then use where it lies.
pub(super) fn room_after(key: &[u8], len: usize) -> Vec<u8> {
    let start = key.len().next_multiple_of(ALIGNMENT);
    let mut bytes = Vec::with_capacity(start + len);
    bytes.resize(start - key.len(), 0);
    bytes.extend_from_slice(key);
    bytes
}

pub(super) fn without_padding(bytes: Vec<u8>, key: &[u8]) -> Bytes {
    let mut bytes = Bytes::from(bytes);
    bytes.advance(key.len().next_multiple_of(ALIGNMENT) - key.len());
    bytes
}

impl Item {
    /// A value that would take up much of the budget goes straight to a blob, without a copy.
    pub fn new(key: &[u8], value: &[u8], now: Now, files: &Arc<Files>) -> Result<Self> {
        Self::holding_at_most(files.budget.largest_hot_value(), key, value, now, files)
    }

    pub fn holding_at_most(
        largest: usize,
        key: &[u8],
        value: &[u8],
        now: Now,
        files: &Arc<Files>,
    ) -> Result<Self> {
        if key.len() > LONGEST_KEY {
            let (start, len) = (key[..20].escape_ascii(), key.len());
            return Err(Error::bad_input(format!(
                "the key \"{start}\"… has {len} bytes; the limit is {LONGEST_KEY}"
            )));
        }
        if value.len() as u64 > LARGEST_VALUE {
            return Err(Error::bad_input(format!(
                "the value of \"{}\" is over the limit of 16 GiB",
                key.escape_ascii()
            )));
        }
        let blob = (value.len() > largest).then(|| Blob::write(value, files)).transpose()?;
        let bytes = joined(key, if blob.is_some() { &[] } else { value });
        Ok(Self { bytes, key_len: key.len() as u16, is_tombstone: false, written: now.0, blob })
    }

    pub fn tombstone(key: &[u8], files: &Arc<Files>) -> Result<Self> {
        Ok(Self { is_tombstone: true, ..Self::new(key, &[], Now(0), files)? })
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        &self.bytes[..self.key_len.into()]
    }

    pub fn inline_value(&self) -> &[u8] {
        &self.bytes[self.key_len.into()..]
    }

    /// The value, read from its blob if it has one.
    pub fn value(&self) -> Result<Bytes> {
        match &self.blob {
            Some(blob) => blob.read(&[]),
            None => Ok(self.bytes.slice(usize::from(self.key_len)..)),
        }
    }

    pub fn age(&self, now: Now) -> Duration {
        Duration::from_millis(now.0.saturating_sub(self.written))
    }

    /// Whether it has a value that has not outlived `lifetime`.
    #[inline]
    pub fn is_live(&self, lifetime: Option<Duration>, now: impl FnOnce() -> Now) -> bool {
        !self.is_tombstone && lifetime.is_none_or(|lifetime| self.age(now()) < lifetime)
    }

    /// Puts the key in an accessor's complaint about the value.
    pub fn blame(key: &[u8], error: Error) -> Error {
        match error {
            Error::BadInput(cause) => {
                Error::bad_input(format!("key \"{}\": {cause}", key.escape_ascii()))
            }
            other => other,
        }
    }
}
