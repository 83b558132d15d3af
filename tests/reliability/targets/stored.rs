//! Every decoder of stored bytes. Each four bytes of input change one byte of a run or a value.
//!
//! `fuzz/` builds this with checksums that are always 0, so that the changes get past them.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use emberkv::api::Value;
use emberkv::frame::Frame;
use emberkv::matrix::{Block, Blocks};
use emberkv::{Accessor, Ctr, Matrix, Raw, Result, Store, StoreOptions};

const ROWS: u64 = 600;

struct Original {
    _dir: tempfile::TempDir,
    store: PathBuf,
    /// A few runs of rows, and every run of values.
    runs: Vec<(PathBuf, Vec<u8>)>,
    values: Vec<Vec<u8>>,
}

fn options() -> StoreOptions {
    Store::options().memory(8 << 20).threads(1)
}

fn fill(store: &Store) -> Result<()> {
    let (rows, values) = (store.row_table("rows", Ctr::default())?, store.table("values", Raw)?);
    for (step, shows) in [(1, 1.0), (5, 200.0)] {
        let keys = Vec::from_iter((0..ROWS).step_by(step));
        rows.push(&keys, &vec![shows; 12 * keys.len()])?;
        rows.delete(&keys[..20])?;
        keys.iter().try_for_each(|key| values.put(key.to_be_bytes(), &[*key as u8; 9]))?;
        values.delete(keys[3].to_be_bytes())?;
        values.put([step as u8], &vec![7; 140_000])?;
        store.commit()?;
    }
    Ok(())
}

/// A tag opens in a millisecond, as it needs no sled. This one has the keyed table too.
fn tag_everything(store: &Path) -> PathBuf {
    let (marker, tag) = (fs::read(store.join("MARKER")).unwrap(), store.join("tags/all"));
    let catalog: serde_json::Value = serde_json::from_slice(&marker[20..marker.len() - 4]).unwrap();
    let image = |name| catalog["tables"][name]["image"].clone();
    let tables = serde_json::json!({"rows": image("rows"), "values": image("values")});
    let sealed = [b"emberTAG", &marker[8..12], tables.to_string().as_bytes()].concat();
    fs::create_dir(store.join("tags")).and_then(|()| fs::rename(store.join("runs"), &tag)).unwrap();
    fs::write(tag.join("TAG"), [&sealed[..], &crc32fast::hash(&sealed).to_le_bytes()].concat())
        .unwrap();
    tag
}

static ORIGINAL: LazyLock<Original> = LazyLock::new(|| {
    let dir = super::scratch();
    let store = dir.path().join("store");
    fill(&options().open(&store).unwrap()).unwrap();
    let files = fs::read_dir(tag_everything(&store)).unwrap().map(|file| file.unwrap().path());
    let mut runs = Vec::from_iter(files.map(|file| (file.clone(), fs::read(file).unwrap())));
    runs.sort();
    let mut of_rows = 0..;
    runs.retain(|(_, bytes)| match &bytes[..8] {
        b"emberRUN" => of_rows.next().unwrap() % 12 == 0,
        magic => magic == b"emberKEY",
    });
    let values = super::matrices().map(|matrix| matrix.to_bytes()).into_iter();
    let values = values.chain([super::frame().to_bytes()]).map(|bytes| bytes.unwrap().to_vec());
    Original { _dir: dir, store, runs, values: values.collect() }
});

pub fn seeds() -> Vec<Vec<u8>> {
    (0..8).flat_map(|which| [vec![which, 0, 0, 30, 0, 1], vec![which, 0, 1, 30, 0, 1]]).collect()
}

pub fn run(data: &[u8]) {
    let [which, cut, changes @ ..] = data else { return };
    let Original { store, runs, values, .. } = &*ORIGINAL;
    let changed = |original: &[u8]| {
        let mut bytes = original.to_vec();
        for &[from_end, low, high, flips] in changes.as_chunks().0 {
            let at = usize::from(u16::from_le_bytes([low, high])) % bytes.len();
            bytes[if from_end & 1 == 1 { original.len() - 1 - at } else { at }] ^= flips;
        }
        bytes
    };
    let which = usize::from(*which) % (runs.len() + values.len());
    if let Some((path, original)) = runs.get(which) {
        fs::write(path, changed(original)).unwrap();
        if let Ok(store) = options().tag("all").open(store) {
            read(&store);
        }
        return fs::write(path, original).unwrap();
    }
    let mut bytes = changed(&values[which - runs.len()]);
    bytes.truncate(bytes.len().saturating_sub((*cut).into()));
    decode::<Matrix>(&bytes);
    decode::<Frame>(&bytes);
}

fn read(store: &Store) {
    let rows = store.row_table("rows", Ctr::default()).unwrap();
    let _ = rows.get_rows(&Vec::from_iter(0..ROWS));
    let _ = rows.scan().map(|scan| assert!(scan.count() < 100 * ROWS as usize));
    let values = store.table("values", Raw).unwrap();
    (0..ROWS).step_by(37).for_each(|key| _ = values.get(key.to_be_bytes()));
    let _ = (values.len(), values.range(300u64.to_be_bytes()..).map(Iterator::count));
}

fn decode<B: Block>(bytes: &[u8])
where
    Blocks<B>: Accessor,
{
    emberkv::kit::fuzz_accessor(&Blocks::<B>::default(), bytes);
    if let Ok(value) = B::from_bytes(bytes.to_vec().into()) {
        assert_eq!(B::from_bytes(value.to_bytes().unwrap()).unwrap().shape(), value.shape());
        value.slice(&emberkv::matrix::Area::whole(value.shape())).unwrap();
    }
}
