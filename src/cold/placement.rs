//! Picks the disk for each new file of a store that has several.

use std::cell::Cell;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use emberkv_api::{AtPath, Result};
use parking_lot::{Condvar, Mutex};

use crate::schedule::{Fate, Resource, Rng, Rules, Task, qualities, round};

/// What is left free on each disk, so that the one with the store's own files can still commit.
const RESERVE: u64 = 8 << 20;
/// Disks with this much room count as equally roomy.
const AMPLE: u64 = 16 << 30;

/// Whose work a thread is doing. The later ones outrank the earlier.
#[derive(Clone, Copy)]
pub(crate) enum Urgency {
    Pass,
    Merge,
    Writer,
}

thread_local! {
    pub(crate) static URGENCY: Cell<Urgency> = const { Cell::new(Urgency::Writer) };
}

#[derive(Default)]
struct State {
    /// For each disk, when each of its tasks in progress was given to it.
    in_progress: Vec<Vec<Duration>>,
    waiting: Vec<(u64, Task)>,
    tickets: u64,
    random: Rng,
}

pub(super) struct Placer {
    epoch: Instant,
    state: Mutex<State>,
    changed: Condvar,
}

/// A task in progress: its disk, and when it was given.
pub(super) struct Slot(pub usize, Duration);

/// The bytes that may still be written in `dir`. A disk that does not answer has none.
pub(crate) fn room(dir: &Path) -> u64 {
    rustix::fs::statvfs(dir)
        .map_or(0, |disk| (disk.f_bavail * disk.f_frsize).saturating_sub(RESERVE))
}

impl Placer {
    pub fn new(disks: usize) -> Self {
        let state = State { in_progress: vec![Vec::new(); disks], ..State::default() };
        Self { epoch: Instant::now(), state: Mutex::new(state), changed: Condvar::new() }
    }

    /// Waits for a disk with room for `bytes`.
    pub fn place(&self, dirs: &[PathBuf], bytes: u64, not_on: Option<usize>) -> Result<Slot> {
        let mut rooms =
            Vec::from_iter(dirs.iter().map(|dir| room(dir).saturating_sub(bytes).min(AMPLE)));
        not_on.inspect(|&disk| rooms[disk] = 0);
        let (priority, candidates) = (URGENCY.get() as i32, (0..dirs.len()).collect());
        let mut state = self.state.lock();
        let ticket = state.tickets;
        state.tickets += 1;
        state.waiting.push((ticket, Task { priority, since: self.epoch.elapsed(), candidates }));
        loop {
            // Each waiter acts only on its own fate. Those that outrank it run rounds of their own.
            let (State { in_progress, waiting, random, .. }, now) =
                (&mut *state, self.epoch.elapsed());
            let loads =
                rooms.iter().zip(&*in_progress).map(|(&room, tasks)| (room as f64, tasks.len()));
            let resources = qualities(&Vec::from_iter(loads)).into_iter().zip(&*in_progress);
            let resources = resources
                .map(|(quality, tasks)| Resource { quality, given: tasks.last().copied() });
            let tasks = Vec::from_iter(waiting.iter().map(|(_, task)| task.clone()));
            let own =
                waiting.iter().position(|(other, _)| *other == ticket).expect("it is waiting");
            let placed =
                match round(&tasks, &Vec::from_iter(resources), &Rules::USUAL, now, random)[own] {
                    Fate::Waiting => {
                        self.changed.wait_for(&mut state, Rules::USUAL.cool_down);
                        continue;
                    }
                    Fate::Placed(disk) => {
                        in_progress[disk].push(now);
                        Ok(Slot(disk, now))
                    }
                    Fate::BelowFloor => Err(io::Error::new(
                        io::ErrorKind::StorageFull,
                        format!(
                            "No space left on any of the store's {} disks; make room or add one",
                            dirs.len()
                        ),
                    )),
                };
            waiting.remove(own);
            self.changed.notify_all();
            return placed.at(&dirs[0]);
        }
    }

    pub fn end(&self, Slot(disk, given): &Slot) {
        let tasks = &mut self.state.lock().in_progress[*disk];
        tasks.iter().position(|other| other == given).map(|at| tasks.remove(at));
        self.changed.notify_all();
    }
}
