//! Key-value stores behind one interface. None syncs a write, and each can make all of them durable.

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::null_mut;

use libloading::Library;
use redb::ReadableTable;

/// A get of the key, or a put of the value.
pub type Operation<'a> = ([u8; 16], Option<&'a [u8]>);
/// Runs operations, makes them durable, and returns a digest of what the gets found.
pub type Runner = Box<dyn FnMut(&[Operation<'_>]) -> u64>;
type Open = fn(&Path, usize) -> Runner;

pub const STORES: [(&str, Open); 5] =
    [("emberkv", ember), ("RocksDB", rocks), ("fjall", fjall), ("redb", redb), ("sled", sled)];

/// A store may lend a value without copying it.
fn digest(value: &[u8]) -> u64 {
    u64::from_le_bytes(*value.last_chunk().unwrap()) ^ value.len() as u64
}

fn each(operations: &[Operation<'_>], mut run: impl FnMut(&[u8], Option<&[u8]>) -> u64) -> u64 {
    operations.iter().fold(0, |sum, (key, value)| sum.rotate_left(1) ^ run(key, *value))
}

fn ember(dir: &Path, memory: usize) -> Runner {
    let store = emberkv::Store::options().memory(memory).threads(1).open(dir).unwrap();
    let table = store.table("values", emberkv::Raw).unwrap();
    Box::new(move |operations| {
        let found = each(operations, |key, value| match value {
            Some(value) => table.put(key, value).map(|()| 0).unwrap(),
            None => digest(&table.get(key).unwrap().unwrap()),
        });
        store.commit().map(|()| found).unwrap()
    })
}

fn sled(dir: &Path, memory: usize) -> Runner {
    let db = sled::Config::new()
        .path(dir)
        .cache_capacity(memory as u64)
        .flush_every_ms(None)
        .open()
        .unwrap();
    Box::new(move |operations| {
        let found = each(operations, |key, value| match value {
            Some(value) => db.insert(key, value).map(|_| 0).unwrap(),
            None => digest(&db.get(key).unwrap().unwrap()),
        });
        db.flush().map(|_| found).unwrap()
    })
}

/// All operations share one write transaction, which is the fastest way to use it.
fn redb(dir: &Path, memory: usize) -> Runner {
    let db = redb::Builder::new().set_cache_size(memory).create(dir.join("db")).unwrap();
    Box::new(move |operations| {
        let transaction = db.begin_write().unwrap();
        let mut table =
            transaction.open_table(redb::TableDefinition::<&[u8], &[u8]>::new("values")).unwrap();
        let found = each(operations, |key, value| match value {
            Some(value) => table.insert(key, value).map(|_| 0).unwrap(),
            None => digest(table.get(key).unwrap().unwrap().value()),
        });
        drop(table);
        transaction.commit().map(|()| found).unwrap()
    })
}

fn fjall(dir: &Path, memory: usize) -> Runner {
    let builder = fjall::Database::builder(dir).cache_size(memory as u64 * 3 / 4);
    let db = builder.manual_journal_persist(true).open().unwrap();
    let options = || {
        fjall::KeyspaceCreateOptions::default()
            .with_kv_separation(Some(
                fjall::KvSeparationOptions::default().separation_threshold(128 << 10),
            ))
            .max_memtable_size(memory as u64 / 4)
            .manual_journal_persist(true)
    };
    let table = db.keyspace("values", options).unwrap();
    Box::new(move |operations| {
        let found = each(operations, |key, value| match value {
            Some(value) => table.insert(key, value).map(|()| 0).unwrap(),
            None => digest(&table.get(key).unwrap().unwrap()),
        });
        db.persist(fjall::PersistMode::SyncAll).map(|()| found).unwrap()
    })
}

type Handle = *mut c_void;
type Failure = *mut *mut c_char;

/// Closes the database when the runner is dropped.
struct Rocks(Handle, extern "C" fn(Handle));

impl Drop for Rocks {
    fn drop(&mut self) {
        self.1(self.0);
    }
}

/// With Bloom filters and blob files, and with no log and no compression.
fn rocks(dir: &Path, memory: usize) -> Runner {
    let library: &Library = crate::sides::rocks_library();
    macro_rules! function {
        ($name:literal, $($signature:tt)*) => {
            // SAFETY: each use gives the signature that `rocksdb/c.h` declares.
            *unsafe { library.get::<extern "C" fn $($signature)*>(concat!("rocksdb_", $name).as_bytes()) }.unwrap()
        };
    }
    let settings = CString::new(format!(
        "create_if_missing=true;compression=kNoCompression;write_buffer_size={0};\
         enable_blob_files=true;min_blob_size=131072;blob_cache={1};block_based_table_factory=\
         {{block_cache={1};filter_policy=bloomfilter:10;data_block_index_type=kDataBlockBinaryAndHash}}",
        memory / 8,
        memory * 3 / 4
    ));
    let (path, mut failure) =
        (CString::new(dir.as_os_str().as_encoded_bytes()).unwrap(), null_mut());
    let options = function!("options_create", () -> Handle)();
    function!("get_options_from_string", (Handle, *const c_char, Handle, Failure))(
        options,
        settings.unwrap().as_ptr(),
        options,
        &mut failure,
    );
    let db = function!("open", (Handle, *const c_char, Failure) -> Handle)(
        options,
        path.as_ptr(),
        &mut failure,
    );
    assert!(failure.is_null());
    let db = Rocks(db, function!("close", (Handle)));
    let (reading, writing) = (
        function!("readoptions_create", () -> Handle)(),
        function!("writeoptions_create", () -> Handle)(),
    );
    function!("writeoptions_disable_WAL", (Handle, c_int))(writing, 1);
    let (flushing, flush) = (
        function!("flushoptions_create", () -> Handle)(),
        function!("flush", (Handle, Handle, Failure)),
    );
    let put = function!("put", (Handle, Handle, *const u8, usize, *const u8, usize, Failure));
    let get = function!("get_pinned", (Handle, Handle, *const u8, usize, Failure) -> Handle);
    let (bytes, release) = (
        function!("pinnableslice_value", (Handle, *mut usize) -> *const u8),
        function!("pinnableslice_destroy", (Handle)),
    );
    Box::new(move |operations| {
        let Rocks(db, _) = &db;
        let found = each(operations, |key, value| {
            if let Some(value) = value {
                put(
                    *db,
                    writing,
                    key.as_ptr(),
                    key.len(),
                    value.as_ptr(),
                    value.len(),
                    &mut failure,
                );
                return 0;
            }
            let (pinned, mut len) = (get(*db, reading, key.as_ptr(), key.len(), &mut failure), 0);
            assert!(!pinned.is_null());
            let start = bytes(pinned, &mut len);
            // SAFETY: the bytes are pinned until they are released.
            let found = digest(unsafe { std::slice::from_raw_parts(start, len) });
            release(pinned);
            found
        });
        flush(*db, flushing, &mut failure);
        assert!(failure.is_null());
        found
    })
}
