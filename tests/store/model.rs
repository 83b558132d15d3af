//! Random histories give the same table as a plain map, at any budget and thread count.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use emberkv::api::{Clock, Push, Role, SaveKind, Verdict};
use emberkv::ctr::Save;
use emberkv::{Ctr, Pass, RowAccessor, RowTable, Store};
use proptest::prelude::*;
use serde_json::json;

use crate::support::*;

/// With D = 96, a quarter of this many rows fills the smallest budget.
const KEYS: u64 = 60_000;

#[derive(Clone, Debug)]
enum Step {
    Push(Batch),
    Pull(Batch),
    Delete(Batch),
    Days(u32),
    Pass { shrink: bool, save: Option<Save> },
    Commit,
    Reopen,
}

#[derive(Clone, Copy, Debug)]
struct Batch {
    seed: u64,
    len: usize,
}

impl Batch {
    fn keys(self) -> Vec<u64> {
        let mut random = fastrand::Rng::with_seed(self.seed);
        let spread = |_| if random.u8(..4) == 0 { random.u64(..20) } else { random.u64(..KEYS) };
        (0..self.len).map(spread).map(|key| key.wrapping_mul(u64::MAX / 5 * 2 + 1)).collect()
    }

    fn values(self, width: usize) -> Vec<f32> {
        let mut random = fastrand::Rng::with_seed(!self.seed);
        let value = |at: usize| match at % width {
            0 | 1 => f32::from(random.u8(..9)),
            2 => f32::from(random.u8(..2)),
            _ => random.f32() - 0.5,
        };
        (0..self.len * width).map(value).collect()
    }
}

/// The accessor applied to a map, a key at a time.
#[derive(Default)]
struct Model {
    ctr: Ctr,
    rows: BTreeMap<u64, Vec<f32>>,
    clock: Clock,
    batches: u64,
    changed: Option<BTreeSet<u64>>,
    deleted: Option<BTreeSet<u64>>,
}

impl Model {
    fn create(&mut self, key: u64) {
        let mut row = vec![0.0; self.ctr.widths()[0]];
        self.ctr.create(key, &mut row, self.clock);
        self.rows.insert(key, row);
        self.touch(key);
    }

    fn touch(&mut self, key: u64) {
        self.changed.as_mut().map(|changed| changed.insert(key));
    }

    fn push(&mut self, keys: &[u64], values: &[f32]) {
        let mut seen = HashMap::new();
        for (&key, values) in keys.iter().zip(values.chunks(self.ctr.push_width())) {
            let repeat = *seen.entry(key).and_modify(|count| *count += 1).or_insert(0);
            let repeat = || repeat;
            let push = Push::new(key, values, self.clock, self.batches, &repeat);
            if !self.rows.contains_key(&key) && self.ctr.admit(&push) {
                self.create(key);
            }
            let Some(row) = self.rows.get_mut(&key) else { continue };
            if self.ctr.update(row, &push) {
                row.resize(self.ctr.widths()[1], 0.0);
                self.ctr.widen(key, row);
            }
            self.touch(key);
        }
        self.batches += 1;
    }

    fn pull(&mut self, keys: &[u64]) -> Vec<f32> {
        let mut values = vec![0.0; keys.len() * self.ctr.pull_width()];
        for (&key, out) in keys.iter().zip(values.chunks_mut(self.ctr.pull_width())) {
            if self.ctr.creates_on_pull() && !self.rows.contains_key(&key) {
                self.create(key);
            }
            self.rows.get(&key).inspect(|row| self.ctr.select(row, self.clock, out));
        }
        values
    }

    fn delete(&mut self, key: u64) -> bool {
        let existed = self.rows.remove(&key).is_some();
        if existed {
            self.touch(key);
            self.deleted.as_mut().map(|deleted| deleted.insert(key));
        }
        existed
    }

    fn shrink(&mut self) {
        for key in self.rows.keys().copied().collect::<Vec<_>>() {
            match self.ctr.shrink(self.rows.get_mut(&key).unwrap(), self.clock) {
                Verdict::Keep => {}
                Verdict::Rewrite => self.touch(key),
                Verdict::Drop => assert!(self.delete(key)),
            }
        }
    }

    /// The keys saved, and those listed as deleted.
    fn save(&mut self, kind: Save) -> (Vec<u64>, Option<Vec<u64>>) {
        let all: Vec<_> = self.rows.keys().copied().collect();
        if kind == Save::Changes {
            let changed = self.changed.replace(BTreeSet::new()).map_or(all, Vec::from_iter);
            let (saved, deleted) = changed.into_iter().partition(|key| self.rows.contains_key(key));
            return (saved, Some(deleted));
        }
        let mut saved = all;
        saved.retain(|&key| {
            let row = self.rows.get_mut(&key).unwrap();
            let saved = self.ctr.saves(&kind, row, self.clock);
            if self.ctr.after_save(&kind, row, saved) {
                self.touch(key);
            }
            saved
        });
        let lists = matches!(kind.role(), Role::Base | Role::Delta);
        (
            saved,
            lists.then(|| self.deleted.replace(BTreeSet::new()).into_iter().flatten().collect()),
        )
    }

    fn decoded(&self) -> Rows {
        let decode = |(&key, row): (&u64, &Vec<f32>)| {
            let mut decoded = Vec::new();
            self.ctr.decode(row, self.clock, &mut decoded);
            (key, decoded)
        };
        self.rows.iter().map(decode).collect()
    }
}

/// Runs `steps` on a store and on the model, and returns the rows of a final checkpoint.
fn run(ctr: &Ctr, steps: &[Step], memory: usize, threads: usize) -> Rows {
    let sandbox = Sandbox::new();
    let open = || -> (Store, RowTable<Ctr>) {
        let store =
            Store::options().memory(memory).threads(threads).open(sandbox.path("store")).unwrap();
        (store.clone(), store.row_table("t", ctr.clone()).unwrap())
    };
    let ((mut store, mut table), mut model) =
        (open(), Model { ctr: ctr.clone(), ..Model::default() });
    for step in steps {
        match *step {
            Step::Push(batch) => {
                let (keys, values) = (batch.keys(), batch.values(ctr.push_width()));
                table.push(&keys, &values).unwrap();
                model.push(&keys, &values);
            }
            Step::Pull(batch) => {
                let mut values = vec![f32::NAN; batch.len * ctr.pull_width()];
                table.pull(&batch.keys(), &mut values).unwrap();
                assert!(values == model.pull(&batch.keys()));
            }
            Step::Delete(batch) => {
                let existed = batch.keys().into_iter().filter(|&key| model.delete(key)).count();
                assert_eq!(table.delete(&batch.keys()).unwrap(), existed);
            }
            Step::Days(days) => {
                let day = table.day().unwrap_or(20_000) + days;
                table.set_day(day).unwrap();
                model.clock = model.clock.on(day).unwrap();
            }
            Step::Pass { shrink, save } => {
                let (mut pass, before) = (Pass::new(), model.rows.len());
                if shrink {
                    pass = pass.shrink();
                    model.shrink();
                }
                let pass =
                    save.into_iter().fold(pass, |pass, kind| pass.save(kind, sandbox.path("{n}")));
                let report = table.compact(pass).unwrap();
                assert_eq!(report.dropped as usize, before - model.rows.len());
                if let Some((kind, to)) = save.zip(report.saved_to) {
                    let (saved, deleted) = model.save(kind);
                    assert_eq!(report.saved as usize, saved.len());
                    assert!(read_parts(&to.join("000")).into_keys().eq(saved));
                    assert!(deleted.is_none_or(|deleted| deleted == read_deleted(&to)));
                }
            }
            Step::Commit => store.commit().unwrap(),
            Step::Reopen => {
                store.close().unwrap();
                (store, table) = open();
            }
        }
        assert_eq!(table.len() as usize, model.rows.len());
    }
    let (keys, expected): (Vec<_>, Vec<_>) =
        model.decoded().into_iter().map(|(key, row)| (key, Some(row))).unzip();
    assert!(table.get_rows(&keys).unwrap() == expected);
    assert!(rows(&table) == model.decoded());
    table.compact(Pass::new().save(Save::Checkpoint, sandbox.path("last"))).unwrap();
    read_parts(&sandbox.path("last/000"))
}

fn step() -> impl Strategy<Value = Step> {
    let len = prop_oneof![0..4usize, 4..300usize, 15_000..30_000usize];
    let batch = (any::<u64>(), len).prop_map(|(seed, len)| Batch { seed, len });
    let kinds =
        vec![Save::Delta, Save::Delta, Save::Changes, Save::Changes, Save::Base, Save::DayEnd];
    let save = prop::option::weighted(0.8, prop::sample::select(kinds));
    prop_oneof![
        8 => batch.clone().prop_map(Step::Push),
        3 => batch.clone().prop_map(Step::Pull),
        3 => batch.prop_map(Step::Delete),
        2 => (0..4u32).prop_map(Step::Days),
        4 => (any::<bool>(), save).prop_map(|(shrink, save)| Step::Pass { shrink, save }),
        1 => Just(Step::Commit),
        1 => Just(Step::Reopen),
    ]
}

fn accessor() -> impl Strategy<Value = Ctr> {
    let rule = prop::sample::select(vec!["naive", "adagrad", "std_adagrad", "adam", "shared_adam"]);
    let dim = prop_oneof![1 => 0..12usize, 3 => Just(96)];
    (rule.clone(), rule, dim, any::<[bool; 4]>()).prop_map(|(embed, embedx, dim, flags)| {
        ctr(json!({
            "embedx_dim": dim, "embedx_threshold": 0.5, "embed_sgd.rule": embed, "embedx_sgd.rule": embedx,
            "ageing": if flags[0] { "lazy" } else { "eager" }, "zero_init": flags[1],
            "random_admission": flags[2], "create_on_pull": flags[3],
            "delete_threshold": 0.35, "delete_after_unseen_days": 5, "shard_num": 3, "compress_in_save": false,
        }))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 6, max_shrink_iters: 100, ..ProptestConfig::default() })]

    #[test]
    fn any_history_matches_a_plain_map(ctr in accessor(), steps in prop::collection::vec(step(), 30..60)) {
        let expected = run(&ctr, &steps, LARGE, 1);
        for (memory, threads) in [(SMALL, 1), (SMALL, 2), (LARGE, 2)] {
            prop_assert!(run(&ctr, &steps, memory, threads) == expected);
        }
    }
}
