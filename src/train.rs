//! Trains the built-in click model on logs, so that the store is useful with no other tool.
//!
//! The logs are read twice. The first time checks every line, counts the examples and takes a
//! fingerprint, so a bad log changes nothing. The table keeps the fingerprint beside its mark,
//! which is how the same run knows to resume.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use emberkv_api::{AtPath, Error, Result};
use emberkv_ctr::Ctr;
#[doc(inline)]
pub use emberkv_ctr::clicklog::ColumnChoices;
use emberkv_ctr::clicklog::{Examples, LogReader, Machine, Metrics};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use crate::RowTable;

/// How to train.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Training {
    /// The share of examples, from the end, that are scored and not trained on. Below 1.
    pub holdout: f64,
    /// The examples between one pull and the next.
    pub batch: usize,
    /// Starts from the first example even if the table's last run was on these logs.
    pub again: bool,
}

impl Default for Training {
    fn default() -> Self {
        Self { holdout: 0.0, batch: 32, again: false }
    }
}

/// What a run did.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Trained {
    /// The examples that this run trained on.
    pub examples: u64,
    /// The examples that an earlier run had trained on already.
    pub skipped: u64,
    /// The examples that were only scored.
    pub held_out: u64,
    /// The rows in the table afterwards.
    pub rows: u64,
    /// AUC on the holdout or, without one, on each example just before it was trained on.
    pub auc: Option<f64>,
    /// Log loss on the same examples.
    pub log_loss: Option<f64>,
}

/// What a table remembers of its last run.
#[derive(Serialize, Deserialize)]
struct Job {
    fingerprint: u128,
    /// The table's mark when the run began. It rises by one for each example.
    first_mark: u64,
    features: Vec<String>,
}

struct Log {
    name: PathBuf,
    /// A copy of a log that can be read only once.
    spool: Option<File>,
    examples: u64,
}

/// Click logs in which every line has been checked.
pub struct Logs {
    logs: Vec<Log>,
    choices: ColumnChoices,
    fields: Vec<u32>,
    features: Vec<String>,
    digest: Xxh3,
}

impl Logs {
    /// Reads the logs through. `-` is standard input; it and any pipe are copied to an unnamed
    /// file in `scratch`. `progress` hears how many examples have been checked, and can stop it.
    pub fn check(
        paths: &[PathBuf],
        choices: &ColumnChoices,
        scratch: &Path,
        progress: &dyn Fn(u64) -> Result<()>,
    ) -> Result<Self> {
        let (fields, features) = Default::default();
        let mut all = Self {
            logs: Vec::new(),
            choices: choices.clone(),
            fields,
            features,
            digest: Xxh3::new(),
        };
        let (mut examples, mut total) = (Examples::default(), 0u64);
        for path in paths {
            let mut log = Log::open(path, scratch)?;
            let mut reader = log.reader(choices)?;
            if !all.logs.is_empty() && all.fields != reader.fields()
                || !agree(&all.features, &reader.names())
            {
                let (this, first) = (log.name.display(), all.logs[0].name.display());
                return Err(Error::bad_input(format!(
                    "{this} does not have the same columns as {first}"
                )));
            }
            all.fields = reader.fields();
            if all.features.is_empty() {
                all.features = reader.names();
            }
            while reader.read(&mut examples)? {
                all.digest.update(bytemuck::cast_slice(&examples.keys));
                all.digest.update(bytemuck::cast_slice(&examples.clicks));
                examples.clear();
                (log.examples, total) = (log.examples + 1, total + 1);
                if total.is_multiple_of(4096) {
                    progress(total)?;
                }
            }
            all.logs.push(log);
        }
        match paths.first() {
            _ if total > 0 => Ok(all),
            Some(_) => {
                Err(Error::bad_input(format!("{} has no examples", all.logs[0].name.display())))
            }
            None => Err(Error::bad_input("there is no log to train on")),
        }
    }

    /// The number of examples.
    pub fn examples(&self) -> u64 {
        self.logs.iter().map(|log| log.examples).sum()
    }

    /// Trains `table`, from where it stopped if its last run was this one. `progress` hears how
    /// many examples are done, and can stop it.
    pub fn train(
        &self,
        table: &RowTable<Ctr>,
        how: &Training,
        progress: &dyn Fn(u64) -> Result<()>,
    ) -> Result<Trained> {
        how.check()?;
        let total = self.examples();
        let held_out = (total as f64 * how.holdout).round() as u64;
        let (trainable, first_mark) = (total - held_out, self.begin(table, how, total - held_out)?);
        let skipped = (table.mark().unwrap_or(0) - first_mark).min(trainable);

        let dim = table.accessor()?.dim();
        let (mut machine, mut metrics) =
            (Machine::new(self.fields.clone(), dim), Metrics::default());
        let (mut examples, mut pulled, mut done) = (Examples::default(), Vec::new(), 0);
        for log in &self.logs {
            let mut reader = log.reader(&self.choices)?;
            for _ in 0..log.examples {
                if !reader.read(&mut examples)? {
                    return Err(Error::bad_input(format!(
                        "{} got shorter while it was read",
                        log.name.display()
                    )));
                }
                done += 1;
                if examples.clicks.len() < how.batch && ![skipped, trainable, total].contains(&done)
                {
                    continue;
                }
                if done > skipped {
                    let keys = machine.keys(&examples);
                    pulled.resize(keys.len() * (3 + dim), 0.0);
                    table.pull(keys, &mut pulled)?;
                    let step = machine.step(&examples, &pulled);
                    if done > trainable || held_out == 0 {
                        metrics.add(step.logits, &examples.clicks);
                    }
                    if done <= trainable {
                        table.push_with_mark(
                            step.keys,
                            step.pushes,
                            first_mark.saturating_add(done),
                        )?;
                    }
                }
                examples.clear();
                progress(done)?;
            }
        }
        let (auc, log_loss) = (metrics.auc(), metrics.log_loss());
        Ok(Trained {
            examples: trainable - skipped,
            skipped,
            held_out,
            rows: table.len(),
            auc,
            log_loss,
        })
    }

    /// Records this run in the table, unless it is there already. Returns its first mark.
    fn begin(&self, table: &RowTable<Ctr>, how: &Training, trainable: u64) -> Result<u64> {
        let mut digest = self.digest.clone();
        digest.update(bytemuck::bytes_of(&[trainable, table.day().map_or(u64::MAX, u64::from)]));
        let (fingerprint, first_mark) = (digest.digest128(), table.mark().unwrap_or(0));
        let mut job = Job { fingerprint, first_mark, features: self.features.clone() };
        match table.meta()?.job.and_then(|text| serde_json::from_str::<Job>(&text).ok()) {
            Some(last) if last.fingerprint == fingerprint && !how.again => {
                return Ok(last.first_mark);
            }
            Some(last) if !agree(&last.features, &job.features) => {
                return Err(Error::bad_input(format!(
                    "{} has its columns in another order than the table was trained with, which is {}",
                    self.logs[0].name.display(),
                    last.features.join(", ")
                )));
            }
            Some(last) if job.features.is_empty() => job.features = last.features,
            _ => {}
        }
        table.change(|meta| {
            meta.job = Some(serde_json::to_string(&job).expect("a job is plain data"));
            Ok(())
        })?;
        Ok(first_mark)
    }
}

/// Keys depend on a column's place, so a name that two headers share must have the same one.
fn agree(names: &[String], others: &[String]) -> bool {
    let known: std::collections::HashSet<_> = others.iter().collect();
    names.iter().enumerate().all(|(at, name)| others.get(at) == Some(name) || !known.contains(name))
}

impl Training {
    /// Fails if a value is out of range.
    pub fn check(&self) -> Result<()> {
        if !(0.0..1.0).contains(&self.holdout) {
            return Err(Error::bad_input(format!(
                "holdout must be from 0 to below 1, not {}",
                self.holdout
            )));
        }
        if !(1..=1 << 16).contains(&self.batch) {
            return Err(Error::bad_input(format!(
                "batch must be from 1 to 65536, not {}",
                self.batch
            )));
        }
        Ok(())
    }
}

impl Log {
    fn open(path: &Path, scratch: &Path) -> Result<Self> {
        let (name, stream): (&Path, Option<Box<dyn Read>>) = match path.metadata() {
            _ if path == Path::new("-") => {
                ("standard input".as_ref(), Some(Box::new(std::io::stdin())))
            }
            Ok(found) if found.is_file() => (path, None),
            Ok(found) if found.is_dir() => {
                return Err(Error::bad_input(format!(
                    "{} is a directory; name the logs in it",
                    path.display()
                )));
            }
            _ => (path, Some(Box::new(File::open(path).at(path)?))),
        };
        let spool = stream.map(|mut stream| {
            let mut spool = tempfile::tempfile_in(scratch).at(scratch)?;
            std::io::copy(&mut stream, &mut spool).at(name).map(|_| spool)
        });
        Ok(Self { name: name.to_owned(), spool: spool.transpose()?, examples: 0 })
    }

    fn reader(&self, choices: &ColumnChoices) -> Result<LogReader> {
        let file = self.spool.as_ref().map_or_else(|| File::open(&self.name), File::try_clone);
        LogReader::new(file.at(&self.name)?, &self.name, choices)
    }
}
