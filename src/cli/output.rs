//! Results on standard output, for people or as JSON, and progress on standard error.

use std::io::Write;
use std::path::Path;

use bytesize::ByteSize;
use comfy_table::{CellAlignment, Table, presets};
use emberkv_api::AtPath;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::Result;

pub(super) const STDOUT: &str = "standard output";

pub(super) struct Output {
    pub json: bool,
    quiet: bool,
}

impl Output {
    pub fn new(json: bool, quiet: bool) -> Self {
        Self { json, quiet }
    }

    /// Prints what a command did, as `fields` or as `text`.
    pub fn summary(&self, fields: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        let path = Path::new(STDOUT);
        let line = match (self.json, self.quiet) {
            (true, _) => serde_json::to_string(fields).at(path)?,
            (false, false) => text(),
            (false, true) => return Ok(()),
        };
        writeln!(std::io::stdout(), "{line}").at(path)
    }

    /// A bar that shows only on a terminal, and goes when it is dropped.
    pub fn progress(&self, task: String, total: Option<u64>) -> ProgressBar {
        let template = match total {
            Some(_) => "{msg} {wide_bar} {percent:>3}%, {eta} left",
            None => "{msg} {human_pos}",
        };
        let bar =
            if self.quiet { ProgressBar::hidden() } else { ProgressBar::new(total.unwrap_or(0)) };
        let style = ProgressStyle::with_template(template).expect("a fixed template");
        bar.with_style(style).with_message(task).with_finish(ProgressFinish::AndClear)
    }
}

/// Moves `bar` as a job reports its work done and its work in all.
pub(super) fn follow(bar: &ProgressBar) -> impl Fn(u64, u64) + Sync {
    |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    }
}

/// Moves `bar` as a job reports its work done.
#[cfg(feature = "ctr")]
pub(super) fn advance(bar: &ProgressBar) -> impl Fn(u64) -> Result<()> {
    |done| {
        bar.set_position(done);
        Ok(())
    }
}

/// A table with names in the first column and figures in the rest.
pub(super) fn grid<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for (at, column) in table.column_iter_mut().enumerate() {
        column.set_padding((if at == 0 { 0 } else { 2 }, 0));
        column.set_cell_alignment(if at == 0 { CellAlignment::Left } else { CellAlignment::Right });
    }
    table.trim_fmt()
}

pub(super) fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

pub(super) fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// A figure that may not exist.
pub(super) fn optional(figure: Option<impl std::fmt::Display>) -> String {
    figure.map_or("-".to_owned(), |figure| format!("{figure:.4}"))
}

/// Keeps a user's text from steering a terminal.
pub(super) fn printable(text: &str) -> String {
    text.trim_end_matches('\n')
        .replace(|letter: char| letter.is_control() && !"\n\t".contains(letter), "\u{fffd}")
}
