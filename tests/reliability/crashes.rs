//! A child works on a store until a fault stops it. What it leaves must be one whole commit, and no older
//! than the last that it acknowledged. The next child then has to recover from that.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use emberkv::{Pass, PassPolicy, Result, Store, StoreOptions};
use serde::{Deserialize, Serialize};

use crate::disk::Disk;
use crate::model::{State, Step, options, rows, save_beside};
use crate::system_calls::{Fault, Plan, watch};
use crate::{copy, files_in, scratch};

/// A child that takes longer has hung.
const PATIENCE_SECONDS: u32 = 60;
const FAULTS: [Fault; 3] = [Fault::Kill, Fault::FailOnce, Fault::FailFromNow];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Orders {
    pub place: PathBuf,
    pub seed: u64,
    pub steps: std::ops::Range<u64>,
    pub fault: Fault,
    pub at: u64,
    pub lost_syncs: Option<String>,
    /// Whether it commits and runs passes at moments of its own.
    pub commits_by_itself: bool,
    pub has_data_dir: bool,
    pub most_files: Option<u64>,
    /// Whether the store goes on whatever is mounted at its root, with no faults but that one's own.
    pub is_unwatched: bool,
}

impl Orders {
    /// For the store in `root`, which may be a copy.
    fn options(&self, root: &Path) -> StoreOptions {
        options().data_dirs(self.has_data_dir.then(|| root.join("disk")))
    }
}

pub fn child(orders: &Orders) {
    #[allow(unsafe_code)]
    // SAFETY: it takes no pointer.
    unsafe {
        libc::alarm(PATIENCE_SECONDS)
    };
    let (disk, Orders { fault, at, lost_syncs, .. }) = (Disk(orders.place.clone()), orders.clone());
    let root = disk.root();
    if let Some(most) = orders.most_files {
        rustix::process::setrlimit(
            rustix::process::Resource::Nofile,
            rustix::process::Rlimit { current: Some(most), maximum: Some(most) },
        )
        .unwrap();
    } else if !orders.is_unwatched {
        watch(Plan { disk, fault, at, lost_syncs });
    }
    let work = || -> Result<()> {
        let interval =
            if orders.commits_by_itself { Duration::from_millis(3) } else { Duration::MAX };
        let options = orders.options(&root).run_policies(orders.commits_by_itself);
        let store = options.commit_every(interval).open(root.join("store"))?;
        if orders.commits_by_itself {
            rows(&store)?.set_policy("tidy", PassPolicy::every(20 * interval, Pass::new()))?;
        }
        let run = |number| {
            let step = Step::at(orders.seed, number);
            println!("began {}", number + 1);
            step.run(number, &store, &root)?;
            step.commits().then(|| println!("acknowledged {}", number + 1));
            Ok(())
        };
        let is_save = |number| matches!(Step::at(orders.seed, number), Step::Save);
        let mut steps = orders.steps.clone();
        while let Some(number) = steps.next() {
            if !is_save(number) {
                run(number)?;
                continue;
            }
            let beside = Vec::from_iter(steps.clone().take(5).take_while(|&later| !is_save(later)));
            steps.start += beside.len() as u64;
            println!("began {}", number + 1);
            save_beside(&store, &root, &|| beside.iter().copied().try_for_each(run))?;
            println!("saved {number}\nacknowledged {}", steps.start);
        }
        store.close().map(|()| println!("acknowledged {}", orders.steps.end))
    };
    if let Err(error) = work() {
        println!("failed {error}");
    }
}

/// A store through a series of children, and the model of it.
pub struct History {
    pub disk: Disk,
    pub orders: Orders,
    /// The last step that has to survive, and the state there. A later commit that a killed child left
    /// unsynced counts only once another child has opened it.
    sure: (u64, State),
    /// The rows at each step that tags or saves, and the last such steps that were acknowledged.
    kept_rows: BTreeMap<u64, BTreeMap<u64, u32>>,
    last_tag: Option<u64>,
    last_save: Option<u64>,
}

impl History {
    pub fn new(disk: Disk, seed: u64) -> Self {
        let (place, fault) = (disk.0.clone(), Fault::Kill);
        let orders = Orders {
            place,
            seed,
            steps: 0..0,
            fault,
            at: 0,
            lost_syncs: None,
            commits_by_itself: false,
            has_data_dir: false,
            most_files: None,
            is_unwatched: false,
        };
        Self {
            disk,
            orders,
            sure: Default::default(),
            kept_rows: BTreeMap::new(),
            last_tag: None,
            last_save: None,
        }
    }

    fn start(&mut self, steps: u64) -> std::process::Child {
        self.orders.steps.end = self.orders.steps.start + steps;
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args(["child", &serde_json::to_string(&self.orders).unwrap()])
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    }

    /// Has a child try so many more steps. Returns what it said.
    pub fn run(&mut self, steps: u64) -> String {
        let output = self.start(steps).wait_with_output().unwrap();
        let signal = std::os::unix::process::ExitStatusExt::signal(&output.status);
        let complaints = String::from_utf8_lossy(&output.stderr);
        let is_ours = |line: &str| line.contains("panicked at") && !line.contains("/sled-");
        let has_ended_well = output.status.success() || signal == Some(libc::SIGKILL);
        assert!(
            has_ended_well && !complaints.lines().any(is_ours),
            "{}: {:?}\n{complaints}",
            output.status,
            self.orders
        );
        String::from_utf8(output.stdout).unwrap()
    }

    /// Finds the step that the store is at. It opens a copy, so that recovery is left to the next child.
    pub fn verify(&mut self, said: &str) -> Result<(), String> {
        let last =
            |word| said.lines().filter_map(|line| line.strip_prefix(word)?.parse().ok()).max();
        let start = self.orders.steps.start;
        let opened = last("began ").map_or(self.sure.0, |_| start);
        let (acknowledged, begun) =
            (last("acknowledged ").unwrap_or(opened), last("began ").unwrap_or(start));
        let (dir, root) = (scratch(), self.disk.root());
        copy(&root, dir.path());
        let options = self.orders.options(dir.path());
        // An open clears away the stage of an interrupted save, which is in the original.
        let read = || {
            let damage = if dir.path().join("store/MARKER").exists() {
                options.check(dir.path().join("store"))?.damage
            } else {
                Vec::new()
            };
            assert!(
                damage.is_empty() || self.orders.lost_syncs.is_some(),
                "{damage:?} after {:?}",
                self.orders
            );
            State::read(&options.open(dir.path().join("store"))?, dir.path())
        };
        let (found, mut state, mut reached) =
            (read().map_err(|error| error.to_string())?, self.sure.1.clone(), None);
        let mut agreements = Vec::new();
        for number in self.sure.0..=begun {
            if number == acknowledged {
                self.sure = (number, state.clone());
            }
            agreements.push((number, state.rows == found.rows, state.values == found.values));
            if number >= acknowledged && state == found {
                reached = Some(number);
            }
            let step = Step::at(self.orders.seed, number);
            state.apply(&step, number);
            if matches!(step, Step::Tag | Step::Save) {
                self.kept_rows.insert(number, state.rows.clone());
            }
            if matches!(step, Step::Tag) && (start..acknowledged).contains(&number) {
                self.last_tag = Some(number);
            }
        }
        self.last_save = last("saved ").or(self.last_save);
        self.orders.steps.start =
            reached.ok_or(format!("it is at no step from {acknowledged} to {begun}; whether rows and values agree: {agreements:?}"))?;
        self.verify_tags(&dir.path().join("store"))
            .and_then(|()| self.verify_save(&dir.path().join("saved")))
    }

    fn verify_tags(&self, store: &Path) -> Result<(), String> {
        let tags = Store::tags_of(store).unwrap();
        for tag in &tags {
            let rows = self
                .orders
                .options(store.parent().unwrap())
                .tag(tag)
                .open(store)
                .and_then(|store| State::rows_of(&store))
                .map_err(|error| error.to_string())?;
            (rows == self.kept_rows[&tag.parse().unwrap()])
                .then_some(())
                .ok_or(format!("the tag {tag} has other rows"))?;
        }
        (tags.last().map(|tag| tag.parse().unwrap()) >= self.last_tag)
            .then_some(())
            .ok_or("a tag is missing".to_owned())
    }

    fn verify_save(&self, save: &Path) -> Result<(), String> {
        let parts =
            files_in(save).filter(|file| file.file_name().to_string_lossy().starts_with("part-"));
        let text: String =
            parts.map(|part| std::fs::read_to_string(part.path()).unwrap()).collect();
        let row = |line: &str| {
            Some((
                line.split(' ').next()?.parse().ok()?,
                line.split(' ').nth(1)?.parse::<f32>().ok()? as u32,
            ))
        };
        let rows: Option<BTreeMap<_, _>> = text.lines().map(row).collect();
        let is_whole = self
            .kept_rows
            .range(self.last_save.unwrap_or(0)..)
            .any(|(_, kept)| Some(kept) == rows.as_ref());
        (is_whole || self.last_save.is_none() && !save.exists())
            .then_some(())
            .ok_or("the save is not whole, or is too old".to_owned())
    }

    /// One child, perhaps a power cut, and the check. Returns whether the fault came about.
    fn round(
        &mut self,
        steps: u64,
        luck: Option<f64>,
        random: &mut fastrand::Rng,
    ) -> Result<bool, String> {
        let said = self.run(steps);
        luck.inspect(|&luck| self.disk.cut_power(luck, random));
        let met_fault = said.lines().any(|line| line == "fault");
        let outcome = if said.contains("failed") && !met_fault {
            Err("it failed with no fault".to_owned())
        } else {
            self.verify(&said)
        };
        outcome.map(|()| met_fault).map_err(|cause| {
            format!("{cause}, with a luck of {luck:?} after {:?}:\n{said}", self.orders)
        })
    }
}

fn series(rounds: usize, seed: u64, lost_syncs: Option<&str>) -> Result<String, String> {
    let (mut random, mut faults, mut cuts, mut in_recovery, mut undone) =
        (fastrand::Rng::with_seed(seed), 0, 0, 0, 0);
    while faults < rounds {
        let dir = scratch();
        let mut history = History::new(Disk::new(dir.path()), random.u64(..1 << 32));
        history.orders.has_data_dir = random.bool();
        history.orders.lost_syncs = lost_syncs.map(str::to_owned);
        // Whoever made the directories, such as a child that was killed, may not have synced them.
        for name in ["store", "shared", "disk"].iter().take(random.usize(..=3)) {
            std::fs::create_dir(history.disk.root().join(name)).unwrap();
        }
        for _ in 0..25 {
            let (orders, luck) = (
                &mut history.orders,
                random.choice([None, None, Some(0.0), Some(0.5), Some(0.9)]).unwrap(),
            );
            orders.fault =
                random.choice([Fault::Kill].into_iter().chain(FAULTS).collect::<Vec<_>>()).unwrap();
            (orders.at, orders.commits_by_itself) =
                (1 + random.u64(..[12, 100, 400][faults % 3]), random.bool());
            let start = orders.steps.start;
            if history.round(30, luck, &mut random)? {
                undone += usize::from(history.orders.steps.start < start);
                (faults, cuts) = (faults + 1, cuts + usize::from(luck.is_some()));
                in_recovery += usize::from(history.orders.steps.start == start);
            }
        }
    }
    Ok(format!(
        "{faults} faults, {cuts} of them with a power cut and {in_recovery} before the first new commit; {undone} undid an unacknowledged commit"
    ))
}

pub fn at_random(rounds: usize, seed: u64) -> String {
    series(rounds, seed, None).unwrap_or_else(|cause| panic!("{cause}"))
}

/// Each call of a store's first steps meets each fault. With too few rounds, calls are skipped evenly.
pub fn in_turn(rounds: usize, seed: u64) -> String {
    const STEPS: u64 = 16;
    let kinds = |seed| {
        (0..STEPS)
            .map(|number| std::mem::discriminant(&Step::at(seed, number)))
            .collect::<std::collections::HashSet<_>>()
    };
    let (seed, mut random) = (
        (seed << 20..).find(|&seed| kinds(seed).len() == 8).unwrap(),
        fastrand::Rng::with_seed(seed),
    );
    let (stride, mut faults) = (1500usize.div_ceil(rounds), 0);
    for at in (1..).step_by(stride) {
        for fault in FAULTS {
            let dir = scratch();
            let mut history = History::new(Disk::new(dir.path()), seed);
            (history.orders.fault, history.orders.at) = (fault, at);
            let luck = random.choice([None, Some(0.0), Some(0.5)]).unwrap();
            if !history.round(STEPS, luck, &mut random).unwrap_or_else(|cause| panic!("{cause}")) {
                return format!("{faults} faults, at every {stride} of about {at} calls");
            }
            faults += 1;
        }
    }
    unreachable!("the calls end")
}

/// A kill at each call, then another early in the recovery, with a power cut.
pub fn during_recovery(rounds: usize, seed: u64) -> String {
    let (mut random, mut undone) = (fastrand::Rng::with_seed(seed), 0);
    for at in 1..=rounds as u64 {
        let dir = scratch();
        let mut history = History::new(Disk::new(dir.path()), seed);
        let [first, second] = [(at, None), (1 + at % 3, Some(0.0))].map(|(at, luck)| {
            history.orders.at = at;
            history.round(16, luck, &mut random).unwrap_or_else(|cause| panic!("{cause}"));
            history.orders.steps.start
        });
        undone += usize::from(second < first);
    }
    format!("{rounds} pairs of kills, of which {undone} undid an unacknowledged commit")
}

/// The harness has to fail if any one kind of sync does nothing.
pub fn are_noticed_without_syncs(_: usize, seed: u64) -> String {
    let ends = [
        ".run",
        ".blob",
        "/runs",
        "/db",
        "MARKER.new",
        "/store",
        "/root",
        "/TAG",
        "/tags",
        "/disk/runs",
        "DISKS.new",
    ];
    for end in ends {
        assert!(series(1000, seed, Some(end)).is_err(), "nothing needs a sync of {end}");
    }
    format!("it fails without the sync of each of {}", ends.join(" "))
}

pub fn snapshots_of_a_live_store(rounds: usize, seed: u64) -> String {
    let (dir, mut reached) = (scratch(), Vec::new());
    let mut history = History::new(Disk::new(dir.path()), seed);
    history.run(0);
    (history.orders.is_unwatched, history.orders.commits_by_itself) = (true, true);
    let (mut owner, mut state, mut number) = (history.start(2000), State::default(), 0);
    for _ in 0..rounds {
        let place = scratch();
        options().snapshot(history.disk.root().join("store"), place.path().join("store")).unwrap();
        let found = State::read(&options().open(place.path().join("store")).unwrap(), place.path())
            .unwrap();
        while state != found {
            assert!(number < 2000, "a snapshot is at no later step");
            state.apply(&Step::at(seed, number), number);
            number += 1;
        }
        reached.push(number);
    }
    owner.kill().and_then(|()| owner.wait()).unwrap();
    reached.dedup();
    assert!(reached.len() > 1);
    format!("{rounds} snapshots, at {} different commits", reached.len())
}
