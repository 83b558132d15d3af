//! Memory for a large value that is being built.

use std::ops::{Deref, DerefMut};

use bytes::Bytes;
use memmap2::MmapMut;

use crate::{Error, Result};

/// From this size, huge pages make the first touch several times as fast.
const SMALLEST_MAPPING: usize = 2 << 20;

/// Zeroed bytes, aligned for any 64-bit number, that become [`Bytes`] without a copy.
pub struct Buffer(Owner);

enum Owner {
    Heap(Vec<u64>, usize),
    Mapping(MmapMut),
}

impl Buffer {
    /// `len` zeros, or an error if the system has no such room.
    pub fn new(len: usize) -> Result<Self> {
        if len < SMALLEST_MAPPING {
            return Ok(Self(Owner::Heap(vec![0; len.div_ceil(8)], len)));
        }
        let map = MmapMut::map_anon(len).map_err(|cause| no_memory(len, &cause))?;
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Self(Owner::Mapping(map)))
    }

    /// Changes the length. Bytes beyond the old one have any value.
    pub fn resize(&mut self, len: usize) -> Result<()> {
        #[cfg(target_os = "linux")]
        if let (Owner::Mapping(map), SMALLEST_MAPPING..) = (&mut self.0, len) {
            #[allow(unsafe_code)]
            // SAFETY: the mapping is of no file, so all of its new length can be touched.
            let moved = unsafe { map.remap(len, memmap2::RemapOptions::new().may_move(true)) };
            return moved.map_err(|cause| no_memory(len, &cause));
        }
        if len != self.len() {
            let (mut other, kept) = (Self::new(len)?, len.min(self.len()));
            other[..kept].copy_from_slice(&self[..kept]);
            *self = other;
        }
        Ok(())
    }

    /// `bytes` themselves if they are aligned, and else a copy that is.
    pub fn aligned(bytes: Bytes) -> Result<Bytes> {
        if bytes.as_ptr().cast::<u64>().is_aligned() {
            return Ok(bytes);
        }
        let mut copy = Self::new(bytes.len())?;
        copy.copy_from_slice(&bytes);
        Ok(copy.into())
    }
}

fn no_memory(len: usize, cause: &std::io::Error) -> Error {
    Error::bad_input(format!("no memory for {len} bytes: {cause}"))
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Owner::Heap(words, len) => &bytemuck::cast_slice(words)[..*len],
            Owner::Mapping(map) => map,
        }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.0 {
            Owner::Heap(words, len) => &mut bytemuck::cast_slice_mut(words)[..*len],
            Owner::Mapping(map) => map,
        }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl From<Buffer> for Bytes {
    fn from(buffer: Buffer) -> Self {
        Self::from_owner(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resizing_keeps_the_bytes_that_fit() {
        let (mut buffer, mut plain) = (Buffer::new(0).unwrap(), Vec::new());
        for len in [9, 3 << 20, (40 << 20) + 1, (2 << 20) + 5, 1000, 0] {
            buffer.resize(len).unwrap();
            plain.truncate(len);
            assert!(buffer.len() == len && buffer.starts_with(&plain));
            plain.extend((plain.len()..len).map(|at| (at % 251) as u8));
            buffer.copy_from_slice(&plain);
        }
    }
}
