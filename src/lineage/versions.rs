//! Telling whether a file has changed, without reading it.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use walkdir::os::unix::MetadataExt;

use super::Digest;

/// File times move in ticks of up to 10 ms, and a second write within one would go unnoticed.
const TICK: Duration = Duration::from_millis(20);

/// A digest of the size and times of a file, or of every file under a directory, if there is one.
/// Shared caches in the directory are left out. It waits a moment if a file has only just changed.
pub fn file_version(path: &Path) -> Option<Digest> {
    path.metadata().ok()?;
    let (version, is_recent) = survey(path);
    if is_recent {
        std::thread::sleep(TICK);
        return Some(survey(path).0);
    }
    Some(version)
}

fn survey(path: &Path) -> (Digest, bool) {
    let (mut version, mut is_recent) = (Digest::default(), false);
    let walk = walkdir::WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
    let entries = walk.filter_entry(|entry| {
        !(entry.file_type().is_dir() && super::directory::is_cache(entry.path()))
    });
    for entry in entries.flatten().filter(|entry| entry.file_type().is_file()) {
        let Ok(file) = entry.metadata() else { continue };
        is_recent |= file.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age < TICK));
        let facts = [
            file.ino() as i64,
            file.len() as i64,
            file.mtime(),
            file.mtime_nsec(),
            file.ctime(),
            file.ctime_nsec(),
        ];
        let name = entry.path().strip_prefix(path).unwrap_or(path).as_os_str().as_bytes();
        version = Digest::of(&[&version.0, bytemuck::cast_slice(&facts), name].concat());
    }
    (version, is_recent)
}
