//! Tells a forked child from its parent, without a system call each time.

use std::sync::Once;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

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
