//! What is stored about an entry, beside its value and its log.

use std::path::Path;
use std::time::{Duration, SystemTime};

use bytemuck::{Pod, Zeroable};
use emberkv_api::{Error, Result};

use super::Digest;
use crate::cold::envelope::{self, Magic};

const MAGIC: &Magic = b"emberLIN";
/// What an unused entry is worth halves in this time.
const HALF_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);
/// File systems give out room in blocks of about this size.
const DISK_BLOCK: u64 = 4096;

/// A [`Value::KIND`](emberkv_api::Value::KIND), padded with zeros.
pub(super) type KindName = [u8; 8];

pub(super) fn kind_name(kind: &str) -> KindName {
    std::array::from_fn(|at| kind.as_bytes().get(at).copied().unwrap_or(0))
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Header {
    pub key: Digest,
    /// The entry that has the value: this one, unless it is an alias.
    pub holder: Digest,
    pub group: Digest,
    pub kind: KindName,
    pub cost_nanos: u64,
    pub height: u64,
    /// The last use, in milliseconds since 1970.
    pub used: u64,
    pub value_len: u64,
    pub log_len: u64,
    pub value_crc: u32,
    pub log_crc: u32,
    pub is_sparse: u64,
}

impl Header {
    pub const SEALED_LEN: usize = 16 + size_of::<Self>();

    pub fn seal(&self) -> Vec<u8> {
        envelope::seal(MAGIC, bytemuck::bytes_of(self))
    }

    pub fn unseal(path: &Path, key: Digest, sealed: &[u8]) -> Result<Self> {
        let header =
            bytemuck::try_pod_read_unaligned::<Self>(envelope::unseal(path, MAGIC, sealed)?);
        header
            .ok()
            .filter(|header| header.key == key)
            .ok_or_else(|| Error::corrupt(path, "it is another entry"))
    }

    pub fn is_alias(&self) -> bool {
        self.holder != self.key
    }

    pub fn cost(&self) -> Duration {
        Duration::from_nanos(self.cost_nanos)
    }

    /// Its cost in seconds, less for the time that it has gone unused.
    pub fn worth(&self, now: u64) -> f64 {
        let idle = now.saturating_sub(self.used) as f64 / HALF_LIFE.as_millis() as f64;
        self.cost().as_secs_f64() * (-idle).exp2()
    }

    pub fn disk_bytes(&self) -> u64 {
        (Self::SEALED_LEN as u64 + self.value_len + self.log_len).next_multiple_of(DISK_BLOCK)
    }
}

/// An entry on disk.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listed {
    /// Its key.
    pub key: Digest,
    /// That of its [`Key`](super::Key).
    pub group: Digest,
    /// That of its [`Value`](emberkv_api::Value).
    pub kind: String,
    /// Whether its value is another entry's.
    pub is_alias: bool,
    /// Its size on disk.
    pub bytes: u64,
    /// The time that it took to compute.
    pub cost: Duration,
    /// Its last use, to within a minute.
    pub used: SystemTime,
}

impl From<&Header> for Listed {
    fn from(header: &Header) -> Self {
        Self {
            key: header.key,
            group: header.group,
            kind: header
                .kind
                .iter()
                .copied()
                .filter(u8::is_ascii_alphanumeric)
                .map(char::from)
                .collect(),
            is_alias: header.is_alias(),
            bytes: header.disk_bytes(),
            cost: header.cost(),
            used: SystemTime::UNIX_EPOCH + Duration::from_millis(header.used),
        }
    }
}
