//! The list of deleted keys beside a base, delta or changes save: one decimal key to a line.

use std::fs::File;
use std::path::{Path, PathBuf};

use emberkv_api::{AtPath, Lines, Result, Role, RowReader, RowSink, SaveKind, SaveTarget};

use super::line::parse_key;
use super::parts::Parts;
use crate::Save;
use crate::filed::Filed;

/// `None` for a kind of save that has no list.
pub(super) struct DeletedList(Option<Parts>);

impl DeletedList {
    pub fn new(table: &dyn Filed, kind: Save, to: &SaveTarget<'_>) -> Self {
        let path = to.dir.join(format!("{:03}_deleted", table.folder().table_id));
        let has_list = matches!(kind.role(), Role::Base | Role::Delta | Role::Changes);
        Self(has_list.then(|| Parts::new(vec![path], false, to.memory)))
    }

    pub fn add(&self, keys: &[u64]) -> Result<()> {
        let lines: String = keys.iter().map(|key| format!("{key}\n")).collect();
        self.0.iter().try_for_each(|list| list.append(0, lines.as_bytes()))
    }

    pub fn finish(&self) -> Result<()> {
        self.0.iter().try_for_each(Parts::finish)
    }
}

/// Reads the list as part 0, so that it comes before all rows.
pub(super) struct WithDeleted<'a> {
    rows: Box<dyn RowReader + 'a>,
    list: Option<PathBuf>,
}

impl<'a> WithDeleted<'a> {
    /// `path` is a save, or the folder of parts in one.
    pub fn new(rows: Box<dyn RowReader + 'a>, table: &dyn Filed, path: &Path) -> Self {
        let beside =
            path.file_name().map(|name| path.with_file_name(format!("{}_deleted", name.display())));
        let folders = super::numbered(path, table, "");
        let is_ours = |list: &PathBuf| {
            folders
                .iter()
                .all(|folder| list.to_string_lossy().strip_suffix("_deleted") == folder.to_str())
        };
        let inside = super::numbered(path, table, "_deleted").into_iter().find(is_ours);
        Self { rows, list: inside.or(beside.filter(|list| list.is_file())) }
    }
}

impl RowReader for WithDeleted<'_> {
    fn parts(&self) -> usize {
        1 + self.rows.parts()
    }

    fn read(&self, part: usize, sink: &mut RowSink<'_>) -> Result<u64> {
        if let Some(part) = part.checked_sub(1) {
            return self.rows.read(part, sink);
        }
        if let Some(path) = &self.list {
            let mut lines = Lines::new(File::open(path).at(path)?, path)?;
            while let Some(line) = lines.next_line()? {
                line.check_ended()?;
                sink(parse_key(line.text.trim_ascii()).map_err(|cause| line.error(cause))?, &[])?;
            }
        }
        Ok(0)
    }

    fn finish(&self) -> Result<()> {
        self.rows.finish()
    }
}
