//! The accessor for any serde type.

use std::borrow::Cow;
use std::marker::PhantomData;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Accessor, Checkpoint, Configured, Error, Options, Result};

const DEEPEST_NESTING: usize = 64;

/// Values of type `T`, stored as MessagePack with field names. Its name is `serde`.
///
/// The type is not stored, so `T` may gain fields that have defaults. As in JSON, `Some(None)` and
/// `Some(())` read back as `None`.
pub struct Typed<T>(PhantomData<fn() -> T>);

impl<T> Default for Typed<T> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T: 'static> Configured for Typed<T> {
    const NAME: &'static str = "serde";

    fn from_options(options: &Options) -> Result<Self> {
        options.parse(&Options::new()).map(|_| Self::default())
    }
}

fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let mut reader = rmp_serde::Deserializer::new(bytes);
    reader.set_max_depth(DEEPEST_NESTING + 1);
    let refuse = |cause: &dyn std::fmt::Display| {
        Error::bad_input(format!("the value is not a {}: {cause}", std::any::type_name::<T>()))
    };
    let value = T::deserialize(&mut reader).map_err(|cause| match cause {
        rmp_serde::decode::Error::DepthLimitExceeded => {
            Error::bad_input("the value is nested more than 64 deep")
        }
        cause => refuse(&cause),
    })?;
    if reader.get_ref().is_empty() { Ok(value) } else { Err(refuse(&"bytes are left over")) }
}

impl Typed<serde::de::IgnoredAny> {
    /// Fails unless `bytes` are one MessagePack value, of any type, that is not nested too deeply.
    pub fn check_bytes(bytes: &[u8]) -> Result<()> {
        read::<serde::de::IgnoredAny>(bytes).map(drop)
    }
}

impl<T: Serialize + DeserializeOwned + 'static> Accessor for Typed<T> {
    type Input = T;
    type Value = T;
    type Save = Checkpoint;

    fn encode<'a>(&self, value: &'a T) -> Result<Cow<'a, [u8]>> {
        let bytes = rmp_serde::to_vec_named(value).map_err(Error::bad_input)?;
        // A value that is nested too deeply to read must not get in.
        Typed::check_bytes(&bytes)?;
        Ok(Cow::Owned(bytes))
    }

    fn decode(&self, bytes: Bytes) -> Result<T> {
        read(&bytes)
    }

    fn validate(&self, bytes: &Bytes) -> Result<()> {
        // The reader counts depth through plain data, but not through a type's enums.
        Typed::check_bytes(bytes)?;
        read::<T>(bytes).map(drop)
    }

    fn shrinks(&self) -> bool {
        false
    }
}
