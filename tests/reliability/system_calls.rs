//! Stands in front of the C library's calls that change files, for emberkv and for sled alike.
//!
//! A program's own definition of a C function wins over the library's, so no product code knows of this.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, OsStr, c_char, c_int, c_long, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use serde::{Deserialize, Serialize};

use crate::disk::Disk;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fault {
    /// The process dies, in the middle of the call if that is a write.
    Kill,
    FailOnce,
    /// This call and all later ones fail.
    FailFromNow,
}

pub struct Plan {
    pub disk: Disk,
    pub fault: Fault,
    /// The number of the call that meets the fault.
    pub at: u64,
    /// Syncs of paths that end in this do nothing.
    pub lost_syncs: Option<String>,
}

static PLAN: OnceLock<Plan> = OnceLock::new();
/// The calls so far. Each holds this, so that the process dies between the calls of other threads.
static CALLS: Mutex<u64> = Mutex::new(0);

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

pub fn watch(plan: Plan) {
    assert!(PLAN.set(plan).is_ok());
}

/// Runs `call`, which is told whether to do only half its work, unless a fault comes first.
fn intercept(
    path: impl FnOnce() -> Option<PathBuf>,
    call: impl FnOnce(bool, Option<(&Plan, &Path)>) -> c_long,
) -> c_long {
    let Some(plan) = PLAN.get().filter(|_| !IS_INSIDE.get()) else { return call(false, None) };
    let Some(path) = path().filter(|path| path.starts_with(plan.disk.root())) else {
        return call(false, None);
    };
    let mut calls = CALLS.lock().unwrap();
    *calls += 1;
    if *calls == plan.at {
        // SAFETY: the bytes are there to be read.
        unsafe { libc::syscall(libc::SYS_write, 1, b"fault\n", 6) };
    }
    IS_INSIDE.set(true);
    let (outcome, number) = match plan.fault {
        Fault::Kill if *calls == plan.at => {
            call(true, None);
            // SAFETY: it takes no pointer.
            (unsafe { libc::raise(libc::SIGKILL) }.into(), 0)
        }
        Fault::FailOnce if *calls == plan.at => (-1, libc::EIO),
        Fault::FailFromNow if *calls >= plan.at => (-1, libc::ENOSPC),
        _ => (
            call(false, Some((plan, &path))),
            std::io::Error::last_os_error().raw_os_error().unwrap_or(0),
        ),
    };
    IS_INSIDE.set(false);
    drop(calls);
    // SAFETY: each thread has its own `errno`.
    unsafe { *libc::__errno_location() = number };
    outcome
}

fn of_file(file: c_int) -> impl FnOnce() -> Option<PathBuf> {
    move || std::fs::read_link(format!("/proc/self/fd/{file}")).ok()
}

fn named(name: *const c_char) -> impl FnOnce() -> Option<PathBuf> {
    // SAFETY: the caller of the C function has passed a C string.
    move || Some(OsStr::from_bytes(unsafe { CStr::from_ptr(name) }.to_bytes()).into())
}

macro_rules! in_front_of {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $result:ty, $path:expr, |$half:ident| $number:ident($($passed:expr),*);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $kind),*) -> $result {
            // SAFETY: these are the caller's own arguments, as the C library would pass them on.
            intercept($path, |$half, _| unsafe { libc::syscall(libc::$number, $($passed),*) }) as $result
        }
    )*};
}

const HERE: c_int = libc::AT_FDCWD;

in_front_of! {
    write(file: c_int, bytes: *const c_void, len: usize) -> isize, of_file(file), |half| SYS_write(file, bytes, len >> u8::from(half));
    writev(file: c_int, pieces: *const c_void, count: c_int) -> isize, of_file(file), |half| SYS_writev(file, pieces, count >> u8::from(half));
    pwrite64(file: c_int, bytes: *const c_void, len: usize, at: i64) -> isize, of_file(file), |half| SYS_pwrite64(file, bytes, len >> u8::from(half), at);
    ftruncate64(file: c_int, len: i64) -> c_int, of_file(file), |_half| SYS_ftruncate(file, len);
    rename(from: *const c_char, to: *const c_char) -> c_int, named(to), |_half| SYS_renameat2(HERE, from, HERE, to, 0);
    linkat(a: c_int, from: *const c_char, b: c_int, to: *const c_char, flags: c_int) -> c_int, named(to), |_half| SYS_linkat(a, from, b, to, flags);
    unlink(name: *const c_char) -> c_int, named(name), |_half| SYS_unlinkat(HERE, name, 0);
    mkdir(name: *const c_char, mode: u32) -> c_int, named(name), |_half| SYS_mkdirat(HERE, name, mode);
}

#[unsafe(no_mangle)]
extern "C" fn fsync(file: c_int) -> c_int {
    intercept(of_file(file), |is_dying, watched| match watched {
        Some((plan, path)) => {
            if plan.lost_syncs.as_ref().is_none_or(|end| !path.to_string_lossy().ends_with(end)) {
                plan.disk.sync(format!("/proc/self/fd/{file}").as_ref());
            }
            0
        }
        None if is_dying => 0,
        // SAFETY: it takes no pointer.
        None => unsafe { libc::syscall(libc::SYS_fsync, file) },
    }) as c_int
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(file: c_int) -> c_int {
    fsync(file)
}
