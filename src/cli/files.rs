//! What the commands on files of matrices and frames share.

use emberkv_matrix::files::Reading;
use serde_json::json;

use super::Context;
use crate::Result;

#[derive(clap::Args)]
#[command(next_help_heading = "The layout of CSV input, where its contents leave that open")]
pub(super) struct Layout {
    /// What separates cells: a character, or tab
    #[arg(long, value_name = "CHAR", value_parser = separator)]
    sep: Option<char>,
    /// Whether it has a line of names
    #[arg(long, value_name = "yes|no", value_parser = clap::builder::BoolishValueParser::new())]
    header: Option<bool>,
    /// The decimal mark
    #[arg(long, value_name = ".|,")]
    decimal: Option<char>,
    /// The lines above the header or the first row
    #[arg(long, value_name = "N")]
    skip: Option<usize>,
    /// Whether its last row is one of totals, to be left out
    #[arg(long, value_name = "yes|no", value_parser = clap::builder::BoolishValueParser::new())]
    totals: Option<bool>,
}

fn separator(text: &str) -> Result<char, &'static str> {
    if ["tab", "\\t"].contains(&text) {
        Ok('\t')
    } else {
        text.parse().map_err(|_| "expected one character")
    }
}

impl Layout {
    pub fn reading(&self, format: Option<&str>) -> Reading {
        let mut how = Reading::default();
        (how.separator, how.header, how.decimal, how.skip) =
            (self.sep, self.header, self.decimal, self.skip);
        (how.format, how.totals) = (format.map(str::to_owned), self.totals);
        how
    }
}

pub(super) fn report_written(
    context: &Context,
    kind: &str,
    (rows, cols): (usize, usize),
    to: &std::path::Path,
) -> Result<()> {
    let fields = json!({"data_type": kind, "rows": rows, "cols": cols, "to": to.to_string_lossy()});
    context
        .output
        .summary(&fields, || format!("Wrote a {kind} of {rows} × {cols} to {}.", to.display()))
}
