//! Paddle's text files, beside the loops that Paddle writes and reads them with.

use std::collections::HashMap;
use std::ffi::CString;
use std::path::Path;

use emberkv::ctr::Save;
use emberkv::{Export, Import, Pass, Store};

use crate::record::Record;
use crate::workload::{BATCH, Skew, full_rows, pushes, scattered};
use crate::{median, time};

const SHARDS: u64 = 1000;
type Map = HashMap<u64, Vec<f32>>;

#[derive(clap::Args)]
pub struct Options {
    /// Rows in the table.
    #[arg(long, default_value_t = 4_000_000)]
    rows: u64,
    /// The embedding width.
    #[arg(long, default_value_t = 8)]
    dim: usize,
}

pub fn run(&Options { rows, dim }: &Options, scratch: &Path) {
    let dir = tempfile::tempdir_in(scratch).unwrap();
    let path = |name: &str| dir.path().join(name);
    let store = Store::options().memory(256 << 20).threads(1).open(path("store")).unwrap();
    let accessor = || full_rows(dim).unwrap().with("compress_in_save", false).unwrap();
    let [table, copy] = ["rows", "copy"].map(|name| store.row_table(name, accessor()).unwrap());
    let values = pushes(dim, true, 0);
    let push = |keys: &[u64]| {
        keys.chunks(BATCH)
            .for_each(|keys| table.push(keys, &values[..keys.len() * (4 + dim)]).unwrap())
    };
    let keys: Vec<_> = (0..rows).map(scattered).collect();
    push(&keys);
    push(&keys[1..]);
    push(&Skew::Zipf.batches(rows, 50, scattered, 0));
    table.compact(Pass::new()).unwrap();
    let mut shards = vec![Vec::new(); SHARDS as usize];
    table
        .scan()
        .unwrap()
        .map(Result::unwrap)
        .for_each(|row| shards[(row.0 % SHARDS) as usize].push(row));

    let mut loaded = Vec::new();
    let save = [
        time(|| drop(table.export_to(Export::new(path("ours"))).unwrap())),
        time(|| print_all(&shards, &path("theirs"))),
    ];
    let load = [
        time(|| _ = copy.import_from(Import::new(path("theirs"))).unwrap()),
        time(|| loaded = scan_all(&path("theirs"))),
    ];
    assert_eq!(copy.len(), rows);
    assert!(
        copy.scan()
            .unwrap()
            .map(Result::unwrap)
            .all(|(key, row)| loaded[(key % SHARDS) as usize][&key] == row)
    );
    let ours = scan_all(&path("ours/000"));
    assert!(
        shards.iter().zip(&ours).all(|(rows, map)| rows.iter().all(|(key, row)| map[key] == *row))
    );
    for (name, peer, times) in [("Save", "printf", save), ("Load", "strtof", load)] {
        let [ours, theirs] = times.map(|nanos| nanos / rows as f64);
        Record::new(name, "ns a row", ours, &[(peer, theirs)]).target(5.0).print();
    }

    let save =
        |kind| time(|| drop(table.compact(Pass::new().save(kind, path("{n}"))).unwrap())) / 1e6;
    let after_changes = |work: &dyn Fn() -> f64| {
        let times = keys.chunks(keys.len() / 100).take(5).map(|changed| {
            push(changed);
            work()
        });
        median(times.collect())
    };
    save(Save::Changes);
    println!("\n| After changing 1% of the rows | ms, median of 5 |\n|---|--:|");
    println!("| A `changes` save | {:.0} |", after_changes(&|| save(Save::Changes)));
    println!("| A checkpoint | {:.0} |", after_changes(&|| save(Save::Checkpoint)));
    println!("| A commit | {:.1} |", after_changes(&|| time(|| store.commit().unwrap()) / 1e6));
    let tag = || time(|| store.tag(&fastrand::u64(..).to_string()).unwrap()) / 1e6;
    println!("| A commit and a tag | {:.1} |", after_changes(&tag));
}

fn open(folder: &Path, shard: u64, mode: &std::ffi::CStr) -> *mut libc::FILE {
    let path = folder.join(format!("part-000-{shard:05}"));
    let path = CString::new(path.as_os_str().as_encoded_bytes()).unwrap();
    // SAFETY: both are C strings.
    let file = unsafe { libc::fopen(path.as_ptr(), mode.as_ptr()) };
    assert!(!file.is_null());
    file
}

fn print_all(shards: &[Vec<(u64, Vec<f32>)>], folder: &Path) {
    std::fs::create_dir(folder).unwrap();
    for (shard, rows) in (0..).zip(shards) {
        let file = open(folder, shard, c"w");
        // SAFETY: the file is open, and each format matches its argument.
        unsafe {
            for (key, row) in rows {
                libc::fprintf(file, c"%lu".as_ptr(), *key);
                row.iter()
                    .for_each(|&value| _ = libc::fprintf(file, c" %g".as_ptr(), f64::from(value)));
                libc::fputc(b'\n'.into(), file);
            }
            libc::fclose(file);
        }
    }
}

/// Loads each part into a map of its own, as Paddle does.
fn scan_all(folder: &Path) -> Vec<Map> {
    let load = |shard| {
        let (file, mut map) = (open(folder, shard, c"r"), Map::new());
        let (mut line, mut capacity, mut at) = (std::ptr::null_mut(), 0, std::ptr::null_mut());
        let mut values = Vec::new();
        // SAFETY: the file is open, `getline` owns `line`, and `at` stays within it.
        unsafe {
            while libc::getline(&mut line, &mut capacity, file) > 0 {
                let key = libc::strtoull(line, &mut at, 10);
                values.clear();
                while *at as u8 == b' ' {
                    values.push(libc::strtof(at, &mut at));
                }
                map.insert(key, values.clone());
            }
            libc::free(line.cast());
            libc::fclose(file);
        }
        map
    };
    (0..SHARDS).map(load).collect()
}
