//! The contract between the engine and the accessor of a keyed table.

use std::borrow::Cow;
use std::time::Duration;

use bytes::Bytes;

use crate::{Configured, Result, SaveKind, Verdict};

/// Gives meaning to values of any size under keys of bytes.
///
/// **The engine promises** to store the bytes from [`Self::encode`] exactly, and to hand other
/// methods only bytes that came from there, passed [`Self::validate`] or were written by a shrink.
///
/// **The author promises** that decoding undoes encoding, that bytes which are not a value give an
/// error and not a panic, and that each method depends on its arguments and the options alone.
///
/// Any thread may call any method. An error or a panic fails that call and changes nothing.
pub trait Accessor: Configured {
    /// What a put takes, such as `[u8]`.
    type Input: ?Sized;
    /// What a get returns.
    type Value;
    /// The kinds of save. [`Checkpoint`](crate::Checkpoint) suits most accessors.
    type Save: SaveKind;

    /// The bytes to store, or why the value is refused.
    fn encode<'a>(&self, value: &'a Self::Input) -> Result<Cow<'a, [u8]>>;

    /// The value that `bytes` hold. It may share them with the hot tier.
    fn decode(&self, bytes: Bytes) -> Result<Self::Value>;

    /// Checks bytes that come from an import or the command line.
    fn validate(&self, bytes: &Bytes) -> Result<()> {
        self.decode(bytes.clone()).map(drop)
    }

    /// What a value is worth keeping in memory for, beyond the time that reading it takes.
    fn cost(&self, _bytes: &[u8]) -> Cost {
        Cost::default()
    }

    /// How long after its put a value reads as absent, and a shrink drops it.
    fn lifetime(&self) -> Option<Duration> {
        None
    }

    /// Whether [`Self::shrink`] looks at values. If not, a shrink leaves large ones unread.
    fn shrinks(&self) -> bool {
        true
    }

    /// Judges a value in a shrink pass. For [`Verdict::Rewrite`], put the new bytes in `rewritten`.
    fn shrink(&self, _entry: &Entry<'_>, _rewritten: &mut Vec<u8>) -> Result<Verdict> {
        Ok(Verdict::Keep)
    }

    /// Whether a save of this kind includes the value.
    fn saves(&self, _kind: &Self::Save, _entry: &Entry<'_>) -> bool {
        true
    }
}

/// A stored value, as a pass shows it.
#[non_exhaustive]
pub struct Entry<'a> {
    /// Its key.
    pub key: &'a [u8],
    /// Its bytes.
    pub value: &'a Bytes,
    /// The time since it was put.
    pub age: Duration,
}

impl<'a> Entry<'a> {
    /// An entry, as the engine or a test builds it.
    pub fn new(key: &'a [u8], value: &'a Bytes, age: Duration) -> Self {
        Self { key, value, age }
    }
}

/// What the hot tier's policies know of a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cost {
    /// What a miss costs on top of the read, for the `cost` policy.
    pub miss: Duration,
    /// The steps that it took to derive, for the `dag-height` policy.
    pub height: u16,
}

impl Cost {
    /// The cost of a value that was derived in `height` steps.
    pub fn new(miss: Duration, height: u16) -> Self {
        Self { miss, height }
    }
}
