//! A keyed accessor with its own command line: journals of text, which a shrink cuts to their
//! last lines.
//!
//! ```sh
//! cargo run --example journal -- create logs.ember builds --accessor journal --set lines=2
//! seq 9 | cargo run --example journal -- put logs.ember builds monday
//! cargo run --example journal -- compact logs.ember --shrink
//! cargo run --example journal -- get logs.ember builds monday
//! ```

use std::borrow::Cow;

use emberkv::api::{Checkpoint, Configured, Entry, Verdict};
use emberkv::{Accessor, Bytes, Error, Options, Result};

#[derive(serde::Serialize, serde::Deserialize)]
struct Journal {
    /// How many lines a shrink keeps.
    lines: usize,
}

impl Configured for Journal {
    const NAME: &'static str = "journal";

    fn from_options(options: &Options) -> Result<Self> {
        options.parse(&Self { lines: 100 })
    }

    fn options(&self) -> Options {
        Options::of(self)
    }
}

impl Accessor for Journal {
    type Input = str;
    type Value = String;
    type Save = Checkpoint;

    fn encode<'a>(&self, text: &'a str) -> Result<Cow<'a, [u8]>> {
        Ok(text.as_bytes().into())
    }

    fn decode(&self, bytes: Bytes) -> Result<String> {
        String::from_utf8(bytes.into()).map_err(Error::bad_input)
    }

    fn shrink(&self, entry: &Entry<'_>, rewritten: &mut Vec<u8>) -> Result<Verdict> {
        let lines: Vec<_> = entry.value.split_inclusive(|&byte| byte == b'\n').collect();
        *rewritten = lines[lines.len().saturating_sub(self.lines)..].concat();
        Ok(match rewritten.len() {
            0 => Verdict::Drop,
            len if len < entry.value.len() => Verdict::Rewrite,
            _ => Verdict::Keep,
        })
    }
}

fn main() -> std::process::ExitCode {
    emberkv::cli::run(emberkv::cli::Registry::builtin().with_accessor::<Journal>())
}

#[test]
fn it_keeps_the_contract() {
    emberkv::kit::check_accessor(Journal { lines: 2 }, "(.{0,9}\n){0,5}");
}
