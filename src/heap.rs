//! Gets freed memory back from glibc's allocator, which would otherwise break the budget.
//!
//! It has a heap for each thread, up to eight for each core, and hands that of a finished thread to the
//! next new one. Each heap keeps up to 64 MiB of freed memory at its end, which no call gives back. So
//! buffers that any thread may need are kept for reuse, and a thread that worked on a pass clears up.

use std::cell::OnceCell;
use std::time::{Duration, Instant};

/// A block that the allocator always takes from a heap.
const BLOCK: usize = 120 << 10;
const LARGEST_HEAP: usize = 64 << 20;
/// A thread that ends sooner has not filled its buffers.
const SHORTEST_WORK: Duration = Duration::from_millis(5);

/// Gives back the freed memory of all heaps, other than that at their ends.
pub(crate) fn release_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    // SAFETY: the call only hands free pages back.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// When this thread ends, gives back up to `bytes` at the end of its heap too.
#[inline]
pub(crate) fn release_at_exit(bytes: usize) {
    thread_local! {
        static PARTING: OnceCell<Parting> = const { OnceCell::new() };
    }
    let parting = || Parting { bytes: bytes.min(LARGEST_HEAP), since: Instant::now() };
    let _ = PARTING.try_with(|cell| _ = cell.get_or_init(parting));
}

struct Parting {
    bytes: usize,
    since: Instant,
}

impl Drop for Parting {
    fn drop(&mut self) {
        if self.since.elapsed() > SHORTEST_WORK {
            // While the last of these blocks is held, the memory before it is not at the heap's end.
            let blocks = (0..self.bytes / BLOCK).map(|_| Vec::<u8>::with_capacity(BLOCK));
            let _last = std::hint::black_box(Vec::from_iter(blocks)).pop();
            release_freed_memory();
        }
    }
}
