//! A pass over a lineage cache.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use emberkv_api::{AtPath, Bytes, Checkpoint, Error, Result};

use super::{Pass, Report};
use crate::Cache;
use crate::cold::files::{create_dir_durably, sync};
use crate::lineage::Listed;

pub(crate) fn over_cache(cache: &Cache, pass: Pass<'_, Checkpoint>) -> Result<Report> {
    let [kept, dropped] = cache.plan(pass.plan.shrink)?;
    let bytes = |entries: &[Listed]| entries.iter().map(|entry| entry.bytes).sum::<u64>();
    let mut report = Report {
        kept: kept.len() as u64,
        dropped: dropped.len() as u64,
        bytes_before: bytes(&kept) + bytes(&dropped),
        bytes_after: bytes(&kept),
        ..Report::default()
    };
    if let Some((_, to)) = &pass.plan.save {
        let (to, values) =
            (target(to)?, Vec::from_iter(kept.into_iter().filter(|entry| !entry.is_alias)));
        report.saved =
            if pass.plan.dry_run { values.len() as u64 } else { save(cache, &values, &to, &pass)? };
        report.saved_to = Some(to);
    }
    if !pass.plan.dry_run {
        cache.drop_from_disk(&dropped)?;
    }
    Ok(report)
}

/// `named` with the first free number for `{n}`. It must be new or empty.
fn target(named: &Path) -> Result<PathBuf> {
    let text = named.to_string_lossy();
    let numbered = (1..).map(|number: u64| super::staging::numbered(&text, number));
    let mut candidates = numbered.take(if text.contains("{n}") { usize::MAX } else { 1 });
    let is_free = |path: &PathBuf| {
        !path.exists() || fs::read_dir(path).is_ok_and(|mut files| files.next().is_none())
    };
    candidates.find(is_free).ok_or_else(|| {
        Error::bad_input(format!("{text} is taken; a cache is saved to a new or empty directory"))
    })
}

fn save(cache: &Cache, values: &[Listed], to: &Path, pass: &Pass<'_, Checkpoint>) -> Result<u64> {
    let parent =
        create_dir_durably(std::path::absolute(to).at(to)?.parent().unwrap_or(Path::new("/")))?;
    let (stage, mut saved) = (tempfile::tempdir_in(&parent).at(to)?, 0);
    for (done, entry) in (0..).zip(values) {
        if pass.watch.cancel.is_some_and(|flag| flag.load(Relaxed)) {
            return Err(Error::Cancelled);
        }
        pass.watch.progress.inspect(|report| report(done, values.len() as u64));
        // Another process may have removed it meanwhile.
        let Some((value, log)) = cache.stored_bytes(entry.key)?.zip(cache.log(entry.key)?) else {
            continue;
        };
        let file = write_value(
            &stage.path().join(entry.key.to_string()),
            &entry.kind,
            value,
            pass.plan.output.format.as_deref(),
        )?;
        write(&file.with_added_extension("lineage"), &log)?;
        saved += 1;
    }
    sync(stage.path())?;
    fs::rename(stage.path(), to).at(to)?;
    sync(&parent).map(|()| saved)
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    fs::write(path, bytes).at(path).and_then(|()| sync(path))
}

/// A matrix goes in `format`, by default SystemDS's binary. Any other value goes as it is.
#[cfg_attr(not(feature = "matrix"), allow(unused_variables))]
fn write_value(stem: &Path, kind: &str, value: Bytes, format: Option<&str>) -> Result<PathBuf> {
    #[cfg(feature = "matrix")]
    if kind == <crate::Matrix as emberkv_api::Value>::KIND {
        use emberkv_api::Value;
        use emberkv_matrix::Block;
        let (matrix, path) =
            (crate::Matrix::from_bytes(value)?, stem.with_extension(format.unwrap_or("bin")));
        return matrix.write(&path, format).map(|()| path);
    }
    let path = stem.with_extension(kind);
    write(&path, &value).map(|()| path)
}
