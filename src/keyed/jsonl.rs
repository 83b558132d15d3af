//! Keys and values as JSON Lines.
//!
//! Printable text goes under `key` or `value`, and anything else under `key_base64` or
//! `value_base64`, so no raw byte reaches a terminal. A long value is cut into several lines, all
//! but the last of which say `"continues": true`.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use emberkv_api::{AtPath, Lines, Result};
use serde::{Deserialize, Serialize};

pub(crate) const FORMAT: &str = "jsonl";
pub(crate) const FILE_NAME: &str = "values.jsonl";
const BYTES_PER_LINE: usize = 1 << 20;

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    key: Option<Cow<'a, str>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    key_base64: Option<Cow<'a, str>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    value: Option<Cow<'a, str>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    value_base64: Option<Cow<'a, str>>,
    /// When the value was put, in milliseconds since 1970, so that its time to live runs on.
    #[serde(skip_serializing_if = "Option::is_none")]
    written: Option<u64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    continues: bool,
    /// On an export's first line, the table that it is of.
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    table_id: Option<Cow<'a, str>>,
}

/// `bytes` as text, if they are text that is safe to show.
pub(crate) fn printable(bytes: &[u8]) -> Option<&str> {
    let is_safe = |letter: char| !letter.is_control() || "\n\t".contains(letter);
    str::from_utf8(bytes).ok().filter(|text| text.chars().all(is_safe))
}

fn spell(bytes: &[u8]) -> (Option<Cow<'_, str>>, Option<Cow<'_, str>>) {
    match printable(bytes) {
        Some(text) => (Some(text.into()), None),
        None => (None, Some(BASE64_STANDARD.encode(bytes).into())),
    }
}

pub(crate) fn write(
    out: &mut impl Write,
    key: &[u8],
    value: &[u8],
    written: Option<u64>,
    mut table_id: Option<&str>,
) -> io::Result<()> {
    let mut rest = value;
    loop {
        let piece = rest.split_off(..rest.len().min(BYTES_PER_LINE)).unwrap_or_default();
        let ((key, key_base64), (value, value_base64)) = (spell(key), spell(piece));
        let (continues, table_id) = (!rest.is_empty(), table_id.take().map(Cow::from));
        serde_json::to_writer(
            &mut *out,
            &Line { key, key_base64, value, value_base64, written, continues, table_id },
        )?;
        out.write_all(b"\n")?;
        if !continues {
            return Ok(());
        }
    }
}

fn unspell(
    name: &str,
    text: Option<Cow<'_, str>>,
    base64: Option<Cow<'_, str>>,
    out: &mut Vec<u8>,
) -> Result<(), String> {
    match (text, base64) {
        (Some(text), None) => out.extend_from_slice(text.as_bytes()),
        (None, Some(base64)) => BASE64_STANDARD
            .decode_vec(&*base64, out)
            .map_err(|cause| format!("`{name}_base64`: {cause}"))?,
        _ => return Err(format!("it needs one of `{name}` and `{name}_base64`")),
    }
    Ok(())
}

/// Gives `sink` each key, value and time. Bad input that `sink` finds is blamed on the line.
pub(crate) fn read(
    path: &Path,
    mut sink: impl FnMut(&[u8], Vec<u8>, Option<u64>) -> Result<()>,
) -> Result<()> {
    let mut lines = Lines::new(File::open(path).at(path)?, path)?;
    let (mut key, mut value, mut unfinished) = (Vec::new(), Vec::new(), None);
    while let Some(line) = lines.next_line()? {
        let fields: Line<'_> = serde_json::from_slice(line.text)
            .map_err(|cause| line.error(cause.to_string().replace(" line 1 ", " ")))?;
        let earlier = std::mem::take(&mut key);
        unspell("key", fields.key, fields.key_base64, &mut key)
            .map_err(|cause| line.error(cause))?;
        unspell("value", fields.value, fields.value_base64, &mut value)
            .map_err(|cause| line.error(cause))?;
        if let Some(error) = unfinished.take().filter(|_| earlier != key) {
            return Err(error);
        } else if fields.continues {
            unfinished =
                Some(line.error("its value continues, and the next line is not the rest of it"));
        } else {
            sink(&key, std::mem::take(&mut value), fields.written).map_err(
                |error| match error {
                    emberkv_api::Error::BadInput(cause) => line.error(cause),
                    other => other,
                },
            )?;
        }
    }
    unfinished.map_or(Ok(()), Err)
}

/// The table that an export says it is of.
pub(crate) fn origin(path: &Path) -> Option<String> {
    let mut lines = Lines::new(File::open(path).ok()?, path).ok()?;
    let line = lines.next_line().ok()??;
    Some(serde_json::from_slice::<Line<'_>>(line.text).ok()?.table_id?.into_owned())
}
