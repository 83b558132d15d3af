//! What a lineage cache can hold.

use bytes::Bytes;

use crate::{Error, Result};

/// A result that turns into bytes and back. A type that only wraps its bytes makes a hit free.
pub trait Value: Sized {
    /// Up to 8 letters. They are stored with the bytes, and end the name of a saved file.
    const KIND: &'static str;

    /// The bytes to keep.
    fn to_bytes(&self) -> Result<Bytes>;

    /// The value that `bytes` hold. Any other bytes give an error and not a panic.
    fn from_bytes(bytes: Bytes) -> Result<Self>;

    /// Whether to go by the disk speeds measured for sparse values.
    fn is_sparse(&self) -> bool {
        false
    }
}

impl Value for Bytes {
    const KIND: &'static str = "bytes";

    fn to_bytes(&self) -> Result<Bytes> {
        Ok(self.clone())
    }

    fn from_bytes(bytes: Bytes) -> Result<Self> {
        Ok(bytes)
    }
}

impl Value for f64 {
    const KIND: &'static str = "f64";

    fn to_bytes(&self) -> Result<Bytes> {
        Ok(Bytes::copy_from_slice(&self.to_le_bytes()))
    }

    fn from_bytes(bytes: Bytes) -> Result<Self> {
        bytes[..].try_into().map(Self::from_le_bytes).map_err(Error::bad_input)
    }
}
