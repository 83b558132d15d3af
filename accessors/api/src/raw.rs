//! The accessor for plain bytes.

use std::borrow::Cow;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Accessor, Checkpoint, Configured, Error, Options, Result};

/// Values that are just bytes, with an optional time to live. Its name is `bytes`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Raw {
    /// Seconds, where 0 means for ever. `None` leaves the choice to the table.
    ttl: Option<f64>,
}

/// Plain bytes. A new table keeps them for ever, and an existing one as long as it did.
#[allow(non_upper_case_globals)]
pub const Raw: Raw = Raw { ttl: None };

impl Raw {
    /// Values read as absent this long after their put, and a shrink drops them. Zero means never.
    pub fn with_ttl(ttl: Duration) -> Self {
        Self { ttl: Some(ttl.as_secs_f64()) }
    }
}

impl Configured for Raw {
    const NAME: &'static str = "bytes";

    fn from_options(options: &Options) -> Result<Self> {
        match options.parse(&Raw)? {
            Self { ttl: Some(ttl) } if ttl < 0.0 => {
                Err(Error::bad_input(format!("option ttl must be 0 or more seconds, not {ttl}")))
            }
            raw => Ok(raw),
        }
    }

    fn options(&self) -> Options {
        Options::new().with("ttl", self.ttl.unwrap_or(0.0))
    }

    fn chosen(&self) -> Options {
        self.ttl.map_or_else(Options::new, |_| self.options())
    }
}

impl Accessor for Raw {
    type Input = [u8];
    type Value = Bytes;
    type Save = Checkpoint;

    fn encode<'a>(&self, value: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        Ok(Cow::Borrowed(value))
    }

    fn decode(&self, bytes: Bytes) -> Result<Bytes> {
        Ok(bytes)
    }

    fn lifetime(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.ttl.filter(|&ttl| ttl > 0.0)?).ok()
    }

    fn shrinks(&self) -> bool {
        false
    }
}
