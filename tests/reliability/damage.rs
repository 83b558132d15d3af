//! A flipped bit, a cut or a missing file gives the right answer or an error. A check finds whatever a
//! read can meet, and a repair keeps only what is current.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use emberkv::{Error, Repaired, Result, Store};

use crate::model::{State, Step, options};
use crate::{copy, files_in, scratch};

#[derive(PartialEq)]
struct Contents(State, BTreeMap<String, BTreeMap<u64, u32>>);

fn read(dir: &Path) -> Result<Contents> {
    let path = dir.join("store");
    let tag = |tag: String| Ok((tag.clone(), State::rows_of(&options().tag(tag).open(&path)?)?));
    let state = State::read(&options().open(&path)?, dir)?;
    Ok(Contents(state, Store::tags_of(&path)?.into_iter().map(tag).collect::<Result<_>>()?))
}

fn bytes_in(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    files_in(dir)
        .filter_map(|file| Some((file.path().to_owned(), fs::read(file.path()).ok()?)))
        .collect()
}

fn assert_accounts_for(
    report: &Repaired,
    Contents(after, tags): &Contents,
    Contents(before, old_tags): &Contents,
) {
    let loss =
        |table| report.losses.iter().find(|loss| loss.table == table).cloned().unwrap_or_default();
    assert!(after.rows.iter().all(|(key, row)| before.rows.get(key) == Some(row)));
    assert_eq!(before.rows.len() - after.rows.len(), loss("rows").lost_rows.unwrap_or(0) as usize);
    assert!(after.values.iter().all(|(key, value)| before.values.get(key) == Some(value)));
    let values = loss("values");
    for key in before.values.keys().filter(|&key| !after.values.contains_key(key)) {
        let covers = |(start, end): &(Vec<u8>, Option<Vec<u8>>)| {
            start <= key && end.as_ref().is_none_or(|end| key < end)
        };
        assert!(values.lost_keys.contains(key) || values.lost_ranges.iter().any(covers));
    }
    assert!(
        old_tags
            .iter()
            .all(|(tag, rows)| tags.get(tag) == (!report.lost_tags.contains(tag)).then_some(rows))
    );
}

pub fn at_random(rounds: usize, seed: u64) -> String {
    let (mut random, mut errors, mut lossless) = (fastrand::Rng::with_seed(seed), 0, 0);
    for _ in 0..rounds.div_ceil(100) {
        let (pristine, steps) = (scratch(), random.u64(..1 << 32));
        let store = options().open(pristine.path().join("store")).unwrap();
        (0..80).for_each(|number| {
            Step::at(steps, number).run(number, &store, pristine.path()).unwrap()
        });
        store.close().unwrap();
        let expected = read(pristine.path()).unwrap();
        // Each kind of file is as likely as any other, however many there are of it.
        let mut kinds = BTreeMap::<_, Vec<_>>::new();
        for file in bytes_in(pristine.path())
            .into_keys()
            .map(|file| file.strip_prefix(&pristine).unwrap().to_owned())
        {
            let is_hashed = file.starts_with("shared/values");
            let kind = if is_hashed {
                String::new()
            } else {
                file.to_string_lossy().replace(char::is_numeric, "")
            };
            kinds.entry(kind).or_default().extend((!file.starts_with("saved")).then_some(file));
        }
        kinds.retain(|_, files| !files.is_empty());
        for _ in 0..100 {
            let (dir, rebuilt) = (scratch(), scratch());
            copy(pristine.path(), dir.path());
            let files = random.choice(kinds.values()).unwrap();
            let (file, store) =
                (dir.path().join(random.choice(files).unwrap()), dir.path().join("store"));
            let mut bytes = fs::read(&file).unwrap();
            // sled's file is mostly zeros.
            let (at, how) = (
                random.usize(..=bytes.iter().rposition(|&byte| byte != 0).unwrap_or(0)),
                random.u8(..8),
            );
            match how {
                0 | 1 => bytes.truncate(at),
                _ => {
                    bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= 1 << random.u8(..8))
                }
            }
            if how == 2 { fs::remove_file(&file) } else { fs::write(&file, bytes) }.unwrap();
            let case = format!("{} at {at}, by way {how}", file.display());

            let before = bytes_in(&store);
            let report = options().repair(&store, rebuilt.path().join("store")).expect(&case);
            assert!(before == bytes_in(&store), "{case}");
            assert!(
                options().check(rebuilt.path().join("store")).unwrap().damage.is_empty(),
                "{case}"
            );
            assert_accounts_for(&report, &read(rebuilt.path()).expect(&case), &expected);
            match read(dir.path()) {
                Ok(found) => assert!(found == expected, "{case}"),
                Err(Error::Corrupt { .. }) if !report.damage.is_empty() => {
                    (errors, lossless) = (
                        errors + 1,
                        lossless
                            + usize::from(report.losses.is_empty() && report.lost_tags.is_empty()),
                    );
                }
                Err(error) => panic!("{case}: {error}, and a check found {:?}", report.damage),
            }
            let is_data = file.extension().is_some_and(|end| end == "run" || end == "blob");
            assert!(!is_data || report.damage.iter().any(|damage| damage.file == file), "{case}");
        }
    }
    format!(
        "{} damaged stores: {errors} gave an error, of which {lossless} were repaired with no loss",
        rounds.next_multiple_of(100)
    )
}
