//! The loops that every key goes through, on tables that fit in memory.

#[path = "common/workload.rs"]
mod workload;

use criterion::{Criterion, Throughput};
use emberkv::ctr::Save;
use emberkv::{Ctr, Pass, RowTable, Store};
use workload::{BATCH, Skew, full_rows, pushes, scattered};
use zstd::bulk::{Compressor, Decompressor};

const ROWS: u64 = 1_000_000;

fn loaded(dir: &tempfile::TempDir, accessor: Ctr, threads: usize) -> RowTable<Ctr> {
    let dim = accessor.dim();
    let store = Store::options().memory(4 << 30).threads(threads).open(dir).unwrap();
    let table = store.row_table("rows", accessor).unwrap();
    let (keys, values): (Vec<_>, _) = ((0..ROWS).map(scattered).collect(), pushes(dim, true, 0));
    for keys in keys.chunks(BATCH).chain(keys.chunks(BATCH)) {
        table.push(keys, &values[..keys.len() * (4 + dim)]).unwrap();
    }
    table
}

fn pull_and_push(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("pull+push");
    let cases = [
        ("adagrad", 8, 1, BATCH, Skew::Zipf),
        ("adagrad", 8, 2, BATCH, Skew::Zipf),
        ("adagrad", 8, 1, 256, Skew::Zipf),
        ("adagrad", 8, 1, 1, Skew::Zipf),
        ("adagrad", 8, 1, BATCH, Skew::Uniform),
        ("adagrad", 64, 1, BATCH, Skew::Zipf),
        ("adagrad", 64, 2, BATCH, Skew::Zipf),
        ("std_adagrad", 64, 1, BATCH, Skew::Zipf),
        ("adam", 64, 1, BATCH, Skew::Zipf),
        ("shared_adam", 64, 1, BATCH, Skew::Zipf),
    ];
    for (rule, dim, threads, batch, skew) in cases {
        let (dir, mut prepared) = (tempfile::tempdir().unwrap(), None);
        let name = format!("{rule}/dim={dim}/threads={threads}/batch={batch}/{skew:?}");
        group.throughput(Throughput::Elements(batch as u64)).bench_function(name, |bencher| {
            let (table, keys) = prepared.get_or_insert_with(|| {
                let accessor = full_rows(dim).and_then(|ctr| ctr.with("embedx_sgd.rule", rule));
                (loaded(&dir, accessor.unwrap(), threads), skew.batches(ROWS, 64, scattered, 1))
            });
            let (mut pulled, values) = (vec![0.0; batch * (3 + dim)], pushes(dim, true, 1));
            let mut batches = keys.chunks(batch).cycle();
            bencher.iter(|| {
                let keys = batches.next().unwrap();
                table.pull(keys, &mut pulled).unwrap();
                table.push(keys, &values[..batch * (4 + dim)]).unwrap();
            });
        });
    }
}

fn passes(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("pass");
    group.sample_size(10).throughput(Throughput::Elements(ROWS));
    let (dir, out) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let table = std::cell::LazyCell::new(|| loaded(&dir, full_rows(8).unwrap(), 1));
    group.bench_function("shrink", |bencher| {
        let table = &*table;
        bencher.iter(|| table.compact(Pass::new().shrink()).unwrap());
    });
    group.bench_function("checkpoint", |bencher| {
        let table = &*table;
        bencher.iter(|| table.compact(Pass::new().save(Save::Checkpoint, out.path())).unwrap());
    });
}

/// The alternative to the packing that runs use: zstd on pages of plain rows.
fn zstd_pages(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("zstd");
    let page: Vec<u8> =
        pushes(8, true, 0)[..256].iter().flat_map(|value| value.to_le_bytes()).collect();
    let (mut packer, mut unpacker) = (Compressor::new(-1).unwrap(), Decompressor::new().unwrap());
    let packed = packer.compress(&page).unwrap();
    println!("zstd -1 takes {} bytes to {}", page.len(), packed.len());
    let mut out = [0; 2048];
    group.bench_function("compress", |bencher| {
        bencher.iter(|| packer.compress_to_buffer(&page, &mut out[..]))
    });
    group.bench_function("decompress", |bencher| {
        bencher.iter(|| unpacker.decompress_to_buffer(&packed, &mut out[..]))
    });
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    pull_and_push(&mut criterion);
    passes(&mut criterion);
    zstd_pages(&mut criterion);
    criterion.final_summary();
}
