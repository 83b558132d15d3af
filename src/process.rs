//! What is known of this process: whether it has forked, and how much memory it may use.

use std::sync::Once;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::{Resource, getrlimit};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// A process. A child that inherits one finds that it is not current.
#[derive(Clone, Copy)]
pub(crate) struct Process(u32);

impl Process {
    pub fn current() -> Self {
        extern "C" fn count_fork() {
            FORKS.fetch_add(1, Relaxed);
        }
        static WATCH: Once = Once::new();
        WATCH.call_once(|| {
            #[allow(unsafe_code)]
            // SAFETY: the handler only adds to an atomic, which is allowed straight after a fork.
            let status = unsafe { libc::pthread_atfork(None, None, Some(count_fork)) };
            assert_eq!(status, 0, "out of memory");
        });
        Self(FORKS.load(Relaxed))
    }

    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

/// A number that no other process has, not even one that was forked from this.
pub(crate) fn random_id() -> u64 {
    getrandom::u64().expect("the system has random numbers")
}

/// The least of the machine's memory, the container's and the process's own limit, and what of that is free.
pub(crate) fn memory() -> (usize, usize) {
    let Ok(mut system) = sysinfo::System::new() else { return (0, 0) };
    system.refresh_memory();
    let pid = Pid::from_u32(std::process::id());
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[pid]),
        false,
        ProcessRefreshKind::nothing(),
    );
    let group = system
        .process(pid)
        .and_then(sysinfo::Process::cgroup_limits)
        .or_else(|| system.cgroup_limits());
    let limits = [group.map(|group| group.total_memory), getrlimit(Resource::As).current];
    let usable = limits.into_iter().flatten().fold(system.total_memory(), u64::min);
    (usable as usize, usable.min(system.available_memory()) as usize)
}
