//! Sequences of calls on a row table and a keyed table, beside a model. The input picks the calls.
//!
//! More calls are made from inside each pass, which may then be cancelled.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use emberkv::api::{Clock, Push, Verdict};
use emberkv::ctr::Save;
use emberkv::{Ctr, Error, Import, Pass, Raw, RowAccessor, RowTable, Store, StoreOptions};

type Rows = BTreeMap<u64, Vec<f32>>;

#[derive(Clone, Default)]
struct Model {
    rows: Rows,
    clock: Clock,
    /// The keys that a failed delta or base marked as saved.
    owed: BTreeSet<u64>,
    /// The day on which failed passes have shrunk the rows, or ended their day.
    ahead: (Clock, bool, bool),
}

struct World<'a> {
    input: std::slice::Iter<'a, u8>,
    dir: &'a Path,
    store: Option<Store>,
    ctr: Ctr,
    model: Model,
    /// What the first write beside a pass makes of the model.
    armed: Option<Model>,
    values: BTreeMap<u8, u8>,
    tags: Vec<Model>,
    /// Whether there has been a base or delta, and a restore since.
    chain: (bool, bool),
    places: u32,
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..40).map(|_| (0..150).map(|_| random.u8(..)).collect()).collect()
}

fn options() -> StoreOptions {
    Store::options().memory(8 << 20).threads(1)
}

pub fn run(data: &[u8]) {
    let (dir, [first, input @ ..]) = (super::scratch(), &data[..data.len().min(400)]) else {
        return;
    };
    let chosen = serde_json::json!({
        "embedx_dim": 1, "ageing": (["lazy", "eager"][usize::from(first & 1)]), "shard_num": 1,
        "compress_in_save": false, "show_click_decay_rate": 0.5, "delete_threshold": 0.15, "base_threshold": 0.2,
        "embedx_threshold": 1, "delete_after_unseen_days": 2,
    });
    let mut world = World {
        input: input.iter(),
        dir: dir.path(),
        store: None,
        ctr: emberkv::api::Configured::from_options(&emberkv::Options::of(&chosen)).unwrap(),
        model: Model::default(),
        armed: None,
        values: BTreeMap::new(),
        tags: Vec::new(),
        chain: (false, false),
        places: 0,
    };
    let disks = (0..first >> 1 & 1).map(|_| dir.path().join("disk"));
    world.store = Some(options().data_dirs(disks).open(dir.path().join("store")).unwrap());
    world.table().set_day(0).unwrap();
    world.model.clock = Clock::default().on(0).unwrap();
    while world.input.len() > 0 {
        world.step(false);
    }
    world.compare(world.store(), &world.model, true);
}

impl World<'_> {
    fn byte(&mut self) -> u8 {
        self.input.next().copied().unwrap_or(0)
    }

    fn keys(&mut self) -> Vec<u64> {
        let [start, shape] = [self.byte(), self.byte()].map(u64::from);
        (0..=shape % 32).map(|at| (start + at * (shape / 32)) % 64).collect()
    }

    fn place(&mut self) -> PathBuf {
        self.places += 1;
        self.dir.join(self.places.to_string())
    }

    fn store(&self) -> &Store {
        self.store.as_ref().unwrap()
    }

    fn table(&self) -> RowTable<Ctr> {
        self.store().row_table("rows", self.ctr.clone()).unwrap()
    }

    fn decoded(&self, Model { rows, clock, .. }: &Model) -> Rows {
        let decode = |(&key, row): (&u64, &Vec<f32>)| {
            let mut decoded = Vec::new();
            self.ctr.decode(row, *clock, &mut decoded);
            (key, decoded)
        };
        rows.iter().map(decode).collect()
    }

    fn compare(&self, store: &Store, model: &Model, is_counted: bool) {
        let (table, expected) =
            (store.row_table("rows", Ctr::default()).unwrap(), self.decoded(model));
        let found = (0..).zip(table.get_rows(&Vec::from_iter(0..64)).unwrap());
        assert_eq!(Rows::from_iter(found.filter_map(|(key, row)| Some((key, row?)))), expected);
        assert_eq!(Rows::from_iter(table.scan().unwrap().map(Result::unwrap)), expected);
        assert_eq!(table.day(), model.clock.day());
        assert!(!is_counted || table.len() == expected.len() as u64);
    }

    fn compare_values(&self, store: &Store) {
        let found = store.table("values", Raw).unwrap().scan().unwrap().map(Result::unwrap);
        assert_eq!(BTreeMap::from_iter(found.map(|(key, value)| (key[0], value[0]))), self.values);
    }

    fn writing(&mut self) -> &mut Model {
        self.armed.take().into_iter().for_each(|revised| self.model = revised);
        &mut self.model
    }

    fn step(&mut self, is_in_pass: bool) {
        let (table, choice) = (self.table(), self.byte());
        match choice % if is_in_pass { 11 } else { 20 } {
            0..3 => self.push(&table, f32::from(choice >> 6) * 0.4),
            3 => {
                let keys = self.keys();
                table.delete(&keys).unwrap();
                keys.iter().for_each(|key| _ = self.writing().rows.remove(key));
            }
            4 => {
                let day = self.writing().clock.day().unwrap() + 1;
                table.set_day(day).unwrap();
                self.model.clock = self.model.clock.on(day).unwrap();
            }
            5 => self.compare(self.store(), &self.model, !is_in_pass && choice > 128),
            6 => {
                // This is what a crash would leave.
                let copy = self.place();
                self.store().snapshot(&copy).unwrap();
                let copy = options().open(copy).unwrap();
                self.compare(&copy, &self.model, true);
                self.compare_values(&copy);
            }
            7 => {
                let name = self.tags.len().to_string();
                self.store().tag(&name).unwrap();
                self.tags.push(self.model.clone());
                self.compare(
                    &options().tag(name).open(self.dir.join("store")).unwrap(),
                    &self.model,
                    true,
                );
            }
            8 => self.store().commit().unwrap(),
            9 | 10 => self.put(choice),
            11 => {
                drop((table, self.store.take()));
                self.store = Some(options().open(self.dir.join("store")).unwrap());
            }
            12 if !self.tags.is_empty() => {
                let number = usize::from(self.byte()) % self.tags.len();
                self.store().restore(&number.to_string()).unwrap();
                (self.model, self.chain) =
                    (self.tags[number].clone(), (false, self.chain.0 || self.chain.1));
            }
            13 => {
                let (values, world) =
                    (self.store().table("values", Raw).unwrap(), Mutex::new(&mut *self));
                let put = |_, _| world.lock().into_iter().for_each(|mut world| world.put(choice));
                values.compact(Pass::new().progress(&put)).unwrap();
                self.compare_values(self.store());
            }
            _ => self.pass(&table),
        }
    }

    fn put(&mut self, value: u8) {
        let (table, key) = (self.store().table("values", Raw).unwrap(), self.byte() % 8);
        if value < 64 {
            table.delete([key]).map(|()| self.values.remove(&key))
        } else {
            table.put([key], &[value]).map(|()| self.values.insert(key, value))
        }
        .unwrap();
    }

    fn push(&mut self, table: &RowTable<Ctr>, clicks: f32) {
        let (keys, values, ctr) = (self.keys(), [1.0, 2.0, clicks, 0.5, -0.25], self.ctr.clone());
        table.push(&keys, &values.repeat(keys.len())).unwrap();
        let (Model { rows, clock, .. }, widths) = (self.writing(), ctr.widths());
        for key in keys {
            let row = rows.entry(key).or_insert_with(|| {
                let mut row = vec![0.0; widths[0]];
                ctr.create(key, &mut row, *clock);
                row
            });
            if ctr.update(row, &Push::new(key, &values, *clock, 0, &|| 0)) {
                row.resize(widths[1], 0.0);
                ctr.widen(key, row);
            }
        }
    }

    /// The model after a pass that succeeds and after one that fails, and the keys that it saves.
    fn fates(&self, day: u32, shrink: bool, save: Option<Save>) -> (Model, Model, BTreeSet<u64>) {
        let mut done = Model { clock: self.model.clock.on(day).unwrap(), ..self.model.clone() };
        let (clock, ctr, ends_day) = (done.clock, &self.ctr, save == Some(Save::DayEnd));
        let (mut rewrote, mut saved, mut marked) = (false, BTreeSet::new(), done.owed.clone());
        let [has_shrunk, has_ended] =
            [done.ahead.1, done.ahead.2].map(|is_so| is_so && done.ahead.0 == clock);
        done.rows.retain(|&key, row| {
            let verdict =
                if shrink && !has_shrunk { ctr.shrink(row, clock) } else { Verdict::Keep };
            rewrote |= verdict == Verdict::Rewrite;
            if let Some(save) = save.filter(|_| verdict != Verdict::Drop) {
                let is_picked = ctr.saves(&save, row, clock);
                saved.extend(
                    (is_picked || save == Save::Delta && done.owed.contains(&key)).then_some(key),
                );
                let is_marked = !(ends_day && has_ended) && ctr.after_save(&save, row, is_picked);
                marked.extend((is_marked && !ends_day).then_some(key));
            }
            verdict != Verdict::Drop
        });
        let is_chained = matches!(save, Some(Save::Base | Save::Delta));
        let mut failed = Model { owed: marked, ..done.clone() };
        if shrink && !has_shrunk || ends_day && !has_ended || is_chained {
            failed.ahead = (clock, has_shrunk || rewrote, has_ended || ends_day);
        }
        done.owed.retain(|_| !is_chained);
        done.ahead = (done.ahead.0, done.ahead.1 && !shrink, done.ahead.2 && !ends_day);
        (done, failed, saved)
    }

    fn pass(&mut self, table: &RowTable<Ctr>) {
        let ([how, steps], to, cancel) =
            ([self.byte(), self.byte()], self.place(), AtomicBool::new(false));
        let saves = [
            Save::Checkpoint,
            Save::Delta,
            Save::Delta,
            Save::Base,
            Save::DayEnd,
            Save::Changes,
            Save::Changes,
        ];
        let save = saves
            .get(usize::from(how & 7))
            .copied()
            .filter(|&save| save != Save::Delta || !self.chain.1);
        let (shrink, fails) = (how & 8 != 0, how & 16 != 0);
        let day = self.model.clock.day().unwrap() + u32::from(how > 200);
        let (done, failed, saved) = self.fates(day, shrink, save);
        let (frozen, ahead) = (self.decoded(&done), failed.ahead);
        self.armed = Some(if fails { failed } else { done.clone() });

        let world = Mutex::new((&mut *self, steps % 5));
        let meanwhile = |_, _| {
            let (world, steps) = &mut *world.lock().unwrap();
            for _ in 0..std::mem::take(steps) {
                let tags = world.tags.len();
                world.step(true);
                // A tag holds the pass as if it had failed.
                if let Some(tag) =
                    world.tags.get_mut(tags).filter(|_| !fails && world.armed.is_none())
                {
                    tag.ahead = ahead;
                }
            }
            cancel.store(fails, Relaxed);
        };
        let pass = Pass::new().day(day).progress(&meanwhile).cancel_on(&cancel);
        let pass = save
            .into_iter()
            .fold(if shrink { pass.shrink() } else { pass }, |pass, save| pass.save(save, &to));
        match table.compact(pass) {
            Err(Error::Cancelled) if fails => return self.armed = None,
            report => assert_eq!((report.unwrap().kept, fails), (done.rows.len() as u64, false)),
        }
        self.writing();
        if matches!(save, Some(Save::Base | Save::Delta)) {
            self.chain = (true, false);
        }
        if save == Some(Save::Changes) {
            let follower = options().open(self.dir.join("follower")).unwrap();
            let follower = follower.row_table("rows", self.ctr.clone()).unwrap();
            follower.import_from(Import::new(to)).unwrap();
            assert!(
                follower
                    .scan()
                    .unwrap()
                    .map(Result::unwrap)
                    .collect::<Rows>()
                    .keys()
                    .eq(frozen.keys())
            );
        } else if save.is_some() {
            let text = std::fs::read_to_string(to.join("000/part-000-00000")).unwrap();
            let keys = BTreeSet::from_iter(
                text.lines().map(|line| line.split(' ').next().unwrap().parse().unwrap()),
            );
            assert_eq!(keys, saved);
        }
    }
}
