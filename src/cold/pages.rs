//! Gets the bytes of many pages of one run, by the cheapest means.
//!
//! A read call costs 700 to 900 ns even from the OS cache. Where the wanted pages lie close enough
//! together, it is cheaper to map a window of the file, use it and unmap it again. Windows never
//! last, because mapped pages count as resident memory. Pages that are not in the OS cache are
//! asked for together, so that the disk works on them at once.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use emberkv_api::Result;
use memmap2::Mmap;

use super::group::Page;
use super::record::SLACK;
use super::run::Run;
use crate::budget::Loan;
use crate::region::{HUGE_PAGE, prefetch};

/// Pages this close share a read, because a system call costs more than copying the gap.
const READ_GAP: u64 = 4 << 10;
const LONGEST_READ: u64 = 64 << 10;
const READ_NANOS: u64 = 900;
/// One read in so many checks whether the run is in the OS cache.
const CACHE_CHECK_INTERVAL: usize = 16;
const LARGEST_WINDOW: u64 = 16 << 20;
/// What a window costs to unmap.
const WINDOW_NANOS: u64 = 7000;
/// The smallest piece in which the system caches a run that was just written.
const FAULT_BYTES: u64 = 256 << 10;
/// How many pages ahead a window is prefetched.
const LOOKAHEAD: usize = 4;

/// A page, and the caller's number for what it wants from it.
pub(super) type Request = (u32, Page);

/// A run's place in the address space, and what filling a window of it has cost.
#[derive(Default)]
pub(super) struct Mapping {
    map: OnceLock<Option<Mmap>>,
    /// From about 1,000 if the system caches the file in huge pages, to 30,000 in small ones.
    nanos_per_mib: AtomicU64,
}

/// Calls `visit` with the requests for each page, and bytes that start with that page and go on
/// for [`SLACK`] after it. `requests` are in order of offset.
#[inline(always)]
pub(super) fn for_each(
    run: &Run,
    mut requests: &[Request],
    buffer: &mut Vec<u8>,
    mut visit: impl FnMut(&[Request], &[u8]) -> Result<()>,
) -> Result<()> {
    let mut reader = Reader { run, reads: 0, announced: false };
    // One huge page of what can be borrowed is left for a writer.
    let huge_pages = run.file.stored.files.budget.lendable() / HUGE_PAGE - 1;
    let widest = ((huge_pages * HUGE_PAGE) as u64).min(LARGEST_WINDOW);
    while let Some((_, first)) = requests.first() {
        let window_start = first.offset - first.offset % HUGE_PAGE as u64;
        let fitting = requests.partition_point(|(_, page)| page.offset < window_start + widest);
        let window = reader.window(&requests[..fitting], window_start);
        let (mut left, later) = requests.split_at(fitting);
        while !left.is_empty() {
            let (count, start, bytes) = match &window {
                Some(window) => (left.len(), 0, &window.map[..]),
                None => reader.read(left, &requests[fitting - left.len()..], buffer)?,
            };
            let (now, rest) = left.split_at(count);
            let same_page = |a: &Request, b: &Request| a.1.offset == b.1.offset;
            let mut ahead = now.chunk_by(same_page).filter(|_| window.is_some());
            ahead.by_ref().take(LOOKAHEAD).for_each(|page| prefetch_page(bytes, &page[0].1));
            for in_page in now.chunk_by(same_page) {
                if window.is_some() {
                    ahead.next().inspect(|page| prefetch_page(bytes, &page[0].1));
                }
                visit(in_page, &bytes[(in_page[0].1.offset - start) as usize..])?;
            }
            left = rest;
        }
        requests = later;
    }
    Ok(())
}

#[inline(always)]
fn prefetch_page(file: &[u8], page: &Page) {
    let start = page.offset as usize;
    (start & !63..start + page.bytes.min(2048) as usize)
        .step_by(64)
        .for_each(|at| prefetch(file, at));
}

fn end_of(page: &Page) -> u64 {
    page.offset + u64::from(page.bytes)
}

/// How many of `requests` the first read serves, and its bytes in the file.
fn first_read(requests: &[Request]) -> (usize, Range<u64>) {
    let (mut count, mut range) = (1, requests[0].1.offset..end_of(&requests[0].1));
    for (_, page) in &requests[1..] {
        let near =
            page.offset <= range.end + READ_GAP && end_of(page) <= range.start + LONGEST_READ;
        if !near && end_of(page) != range.end {
            break;
        }
        (count, range.end) = (count + 1, end_of(page));
    }
    (count, range)
}

struct Reader<'a> {
    run: &'a Run,
    reads: usize,
    /// Whether the run turned out not to be cached, and the disk has been told what is coming.
    announced: bool,
}

struct Window<'a> {
    map: &'a Mmap,
    range: Range<usize>,
    _loan: Loan<'a>,
}

impl Drop for Window<'_> {
    fn drop(&mut self) {
        os::unmap(self.map, &self.range);
    }
}

impl<'a> Reader<'a> {
    /// Reads the first few of `next`, which `all` starts with. Returns how many, where the bytes
    /// start in the file, and the bytes.
    fn read<'b>(
        &mut self,
        next: &[Request],
        all: &[Request],
        buffer: &'b mut Vec<u8>,
    ) -> Result<(usize, u64, &'b [u8])> {
        let (count, range) = first_read(next);
        let len = (range.end - range.start) as usize;
        let bytes = at_least(buffer, len + SLACK);
        let checks = self.reads.is_multiple_of(CACHE_CHECK_INTERVAL);
        if !(checks && self.read_if_cached(&mut bytes[..len], range.start, all)) {
            self.run.file.read(&mut bytes[..len], range.start)?;
        }
        self.reads += 1;
        Ok((count, range.start, bytes))
    }

    /// Fills `into` if that takes no wait for the disk, and otherwise announces `coming`.
    fn read_if_cached(&mut self, into: &mut [u8], offset: u64, mut coming: &[Request]) -> bool {
        if self.announced || os::try_read(self.run, into, offset) {
            return !self.announced;
        }
        while !coming.is_empty() {
            let (count, range) = first_read(coming);
            os::announce(self.run, &range);
            coming = &coming[count..];
        }
        self.announced = true;
        false
    }

    /// Maps the pages of `requests`, if that is cheaper than reading them.
    fn window(&self, requests: &[Request], start: u64) -> Option<Window<'a>> {
        let (run, mapping) = (self.run, &self.run.mapping);
        let gain = (requests.len() as u64 * READ_NANOS).checked_sub(WINDOW_NANOS)?;
        let end = end_of(&requests.last()?.1) + SLACK as u64;
        let end = end.next_multiple_of(HUGE_PAGE as u64).min(run.file.record.bytes);
        let rate = mapping.nanos_per_mib.load(Relaxed);
        if (rate * (end - start)) >> 20 > gain {
            // The OS cache changes, so the estimate fades until a window is tried again.
            mapping.nanos_per_mib.store(rate - rate / 128, Relaxed);
            return None;
        }
        let range = start as usize..end as usize;
        let loan = run.file.stored.files.budget.borrow(range.len())?;
        let began = Instant::now();
        let map =
            os::is_cached(run, &range).then(|| mapping.map.get_or_init(|| os::map(run)).as_ref());
        let window = map.flatten().map(|map| Window { map, range, _loan: loan });
        if let Some(window) = &window {
            // The system maps a neighbourhood on the first touch, and prefetches need it mapped.
            let near =
                |a: &Request, b: &Request| a.1.offset / FAULT_BYTES == b.1.offset / FAULT_BYTES;
            let firsts =
                requests.chunk_by(near).map(|pages| window.map[pages[0].1.offset as usize]);
            std::hint::black_box(firsts.fold(0, u8::wrapping_add));
        }
        // One slow window may only mean that the thread was interrupted.
        let nanos = if window.is_some() { began.elapsed().as_nanos() as u64 } else { 2 * gain };
        mapping
            .nanos_per_mib
            .store(((nanos << 20) / (end - start)).min(2 * rate + 10_000), Relaxed);
        window
    }
}

#[inline(always)]
pub(super) fn at_least(buffer: &mut Vec<u8>, len: usize) -> &mut [u8] {
    if buffer.len() < len {
        buffer.resize(len, 0);
    }
    &mut buffer[..len]
}

#[cfg(target_os = "linux")]
mod os {
    use std::io::IoSliceMut;
    use std::os::fd::AsRawFd;

    use memmap2::{MmapOptions, UncheckedAdvice};
    use rustix::fs::{Advice, fadvise};
    use rustix::io::{ReadWriteFlags, preadv2};

    use super::{Mmap, Range, Run};

    pub fn try_read(run: &Run, into: &mut [u8], offset: u64) -> bool {
        let (len, buffers) = (into.len(), &mut [IoSliceMut::new(into)]);
        preadv2(&run.file.handle, buffers, offset, ReadWriteFlags::NOWAIT) == Ok(len)
    }

    pub fn announce(run: &Run, range: &Range<u64>) {
        let len = (range.end - range.start).try_into().ok();
        let _ = fadvise(&run.file.handle, range.start, len, Advice::WillNeed);
    }

    #[allow(unsafe_code)]
    pub fn map(run: &Run) -> Option<Mmap> {
        // Under a limit on address space, mappings could crowd out the hot tier.
        if rustix::process::getrlimit(rustix::process::Resource::As).current.is_some() {
            return None;
        }
        // SAFETY: a run never changes once written. Only bytes that were just found in the OS
        // cache are touched, so a cut file or a failing disk gives an error and not a signal.
        unsafe { MmapOptions::new().len(run.file.record.bytes as usize).map(&run.file.handle) }.ok()
    }

    /// Whether all of `range` is in the OS cache. Before Linux 6.5 the answer is always no.
    #[allow(unsafe_code)]
    pub fn is_cached(run: &Run, range: &Range<usize>) -> bool {
        const CACHESTAT: libc::c_long = 451;
        let (asked, mut counts) = ([range.start as u64, range.len() as u64], [0u64; 5]);
        // SAFETY: the call reads two 64-bit words from the first pointer, and writes five to the
        // second, of which the first is the number of cached pages.
        let status = unsafe {
            libc::syscall(
                CACHESTAT,
                run.file.handle.as_raw_fd(),
                &raw const asked,
                &raw mut counts,
                0,
            )
        };
        status == 0 && counts[0] as usize >= range.len().div_ceil(rustix::param::page_size())
    }

    #[allow(unsafe_code)]
    pub fn unmap(map: &Mmap, range: &Range<usize>) {
        // SAFETY: the mapping is of a file and read-only, so its contents stay the same.
        let _ = unsafe {
            map.unchecked_advise_range(UncheckedAdvice::DontNeed, range.start, range.len())
        };
    }
}

/// Elsewhere every page takes a plain read.
#[cfg(not(target_os = "linux"))]
mod os {
    use super::{Mmap, Range, Run};

    pub fn try_read(_: &Run, _: &mut [u8], _: u64) -> bool {
        false
    }

    pub fn announce(_: &Run, _: &Range<u64>) {}

    pub fn map(_: &Run) -> Option<Mmap> {
        None
    }

    pub fn is_cached(_: &Run, _: &Range<usize>) -> bool {
        false
    }

    pub fn unmap(_: &Mmap, _: &Range<usize>) {}
}
