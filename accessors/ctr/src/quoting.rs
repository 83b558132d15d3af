//! Quotes bad input in errors.

/// A cell as an error may show it: short, and safe for a terminal.
pub(crate) fn quoted(cell: &[u8]) -> String {
    let more = if cell.len() > 40 { "…" } else { "" };
    format!("{:?}{more}", String::from_utf8_lossy(&cell[..cell.len().min(40)]))
}
