//! The two stores under test, behind one interface.

use std::ffi::{CString, c_char, c_void};
use std::path::{Path, PathBuf};

use emberkv::ctr::Save;
use emberkv::{Ctr, Pass, RowTable, Store};
use libloading::Library;

use crate::workload::{self, BATCH};

pub trait Side {
    fn pull(&mut self, keys: &[u64], values: &mut [f32]);
    fn push(&mut self, keys: &[u64], values: &[f32]);
    fn commit(&mut self);
    /// A whole pass, which another thread may run. It saves a base if it has a place and a way to.
    fn pass(&self, to: Option<PathBuf>) -> Box<dyn Fn() + Send>;

    fn train(&mut self, keys: &[u64], pulled: &mut [f32], values: &[f32]) {
        self.pull(keys, pulled);
        self.push(keys, values);
    }

    /// Pushes one batch of `values` over and over, and commits.
    fn push_all(&mut self, keys: &[u64], values: &[f32]) {
        for keys in keys.chunks(BATCH) {
            self.push(keys, &values[..values.len() / BATCH * keys.len()]);
        }
        self.commit();
    }
}

pub fn assert_agree(ours: &[f32], theirs: &[f32]) {
    assert_eq!(ours.len(), theirs.len());
    for (ours, theirs) in ours.iter().zip(theirs) {
        assert!((ours - theirs).abs() <= 1e-4 * theirs.abs() + 1e-4, "{ours} is not {theirs}");
    }
}

pub struct Ember(Store, RowTable<Ctr>);

impl Ember {
    pub fn open(dir: &Path, dim: usize, memory: usize, threads: usize) -> Self {
        let store = Store::options().memory(memory).threads(threads).open(dir).unwrap();
        let table = store.row_table("rows", workload::full_rows(dim).unwrap()).unwrap();
        Self(store, table)
    }
}

impl Side for Ember {
    fn pull(&mut self, keys: &[u64], values: &mut [f32]) {
        self.1.pull(keys, values).unwrap();
    }

    fn push(&mut self, keys: &[u64], values: &[f32]) {
        self.1.push(keys, values).unwrap();
    }

    fn commit(&mut self) {
        self.0.commit().unwrap();
    }

    fn pass(&self, to: Option<PathBuf>) -> Box<dyn Fn() + Send> {
        let table = self.1.clone();
        Box::new(move || {
            let pass = to.iter().fold(Pass::new().shrink(), |pass, to| pass.save(Save::Base, to));
            assert_eq!(table.compact(pass).unwrap().dropped, 0);
        })
    }
}

/// `lru_rocksdb.cc`, and through it RocksDB.
pub fn rocks_library() -> &'static Library {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/target/liblru_rocksdb.so");
    // SAFETY: this is the library that `run` built. It is never unloaded, as it has threads.
    Box::leak(Box::new(unsafe { Library::new(path) }.expect("start with ./run")))
}

/// `lru_rocksdb.cc`: a flat CLOCK map over RocksDB.
pub struct Rocks {
    library: &'static Library,
    peer: *mut c_void,
    dim: usize,
}

impl Rocks {
    pub fn open(dir: &Path, dim: usize, memory: usize) -> Self {
        let library = rocks_library();
        let mut rocks = Self { library, peer: std::ptr::null_mut(), dim };
        let open: extern "C" fn(*const c_char, usize, usize) -> *mut c_void =
            rocks.symbol("peer_open");
        let dir = CString::new(dir.as_os_str().as_encoded_bytes()).unwrap();
        rocks.peer = open(dir.as_ptr(), dim, memory);
        rocks
    }

    fn symbol<F: Copy>(&self, name: &str) -> F {
        // SAFETY: each caller gives the signature that `lru_rocksdb.cc` declares.
        *unsafe { self.library.get::<F>(name.as_bytes()) }.unwrap()
    }

    fn call(&self, name: &str) {
        self.symbol::<extern "C" fn(*mut c_void)>(name)(self.peer);
    }
}

impl Side for Rocks {
    fn pull(&mut self, keys: &[u64], values: &mut [f32]) {
        assert_eq!(values.len(), keys.len() * (3 + self.dim));
        let pull: extern "C" fn(*mut c_void, *const u64, usize, *mut f32) =
            self.symbol("peer_pull");
        pull(self.peer, keys.as_ptr(), keys.len(), values.as_mut_ptr());
    }

    fn push(&mut self, keys: &[u64], values: &[f32]) {
        assert_eq!(values.len(), keys.len() * (4 + self.dim));
        let push: extern "C" fn(*mut c_void, *const u64, usize, *const f32) =
            self.symbol("peer_push");
        push(self.peer, keys.as_ptr(), keys.len(), values.as_ptr());
    }

    fn commit(&mut self) {
        self.call("peer_commit");
    }

    fn pass(&self, _: Option<PathBuf>) -> Box<dyn Fn() + Send> {
        let (compact, peer) =
            (self.symbol::<extern "C" fn(usize)>("peer_compact"), self.peer as usize);
        Box::new(move || compact(peer))
    }
}

impl Drop for Rocks {
    fn drop(&mut self) {
        self.call("peer_close");
    }
}
