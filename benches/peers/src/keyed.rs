//! YCSB's workloads A to C on a keyed table and on other stores, and what a zstd dictionary saves.

use std::path::Path;

use crate::record::Record;
use crate::stores::{Operation, STORES};
use crate::time;
use crate::workload::scattered;

/// A value's size, and the operations in each workload.
const SIZES: [(usize, usize); 3] = [(100, 300_000), (4000, 50_000), (1_000_000, 400)];
/// The memory and the size of the data.
const SETTINGS: [(usize, usize); 2] = [(128 << 20, 32 << 20), (16 << 20, 128 << 20)];
const PERCENT_PUTS: [(&str, u8); 3] = [("A", 50), ("B", 5), ("C", 0)];
const ZIPF_EXPONENT: f64 = 0.99;

fn key(number: usize) -> [u8; 16] {
    format!("user{:012x}", scattered(number as u64) >> 16).as_bytes().try_into().unwrap()
}

pub fn run(scratch: &Path) {
    let (mut noise, mut random) = (vec![0; 8 << 20], fastrand::Rng::with_seed(1));
    random.fill(&mut noise);
    for ((memory, data), (size, count)) in
        SETTINGS.into_iter().flat_map(|setting| SIZES.map(|size| (setting, size)))
    {
        let keys = data / (16 + size);
        let mut total = 0.0;
        let cumulative: Vec<f64> = (1..=keys)
            .map(|rank| {
                total += (rank as f64).powf(-ZIPF_EXPONENT);
                total
            })
            .collect();
        let value =
            |random: &mut fastrand::Rng| &noise[random.usize(..noise.len() - size)..][..size];
        let load: Vec<Operation<'_>> =
            (0..keys).map(|number| (key(number), Some(value(&mut random)))).collect();
        let mut workload = |percent: u8| -> Vec<Operation<'_>> {
            let operation = |_| {
                let drawn = random.f64() * total;
                (
                    key(cumulative.partition_point(|&sum| sum < drawn)),
                    (random.u8(..100) < percent).then(|| value(&mut random)),
                )
            };
            (0..count).map(operation).collect()
        };
        let mut phases = vec![("Load", load), ("", workload(0))];
        phases.extend(PERCENT_PUTS.map(|(name, percent)| (name, workload(percent))));

        let outcomes = STORES.map(|(_, open)| {
            let dir = tempfile::tempdir_in(scratch).unwrap();
            let (mut store, mut found) = (open(dir.path(), memory), 0);
            let measure = |(_, operations): &(_, Vec<_>)| {
                (time(|| found = store(operations)) / operations.len() as f64, found)
            };
            phases.iter().map(measure).collect::<Vec<_>>()
        });
        for (at, (name, _)) in phases.iter().enumerate().filter(|(_, phase)| !phase.0.is_empty()) {
            assert!(
                outcomes.iter().all(|outcome| outcome[at].1 == outcomes[0][at].1),
                "the answers differ"
            );
            let [(_, ours), rocks, fjall, redb, sled] =
                std::array::from_fn(|store| (STORES[store].0, outcomes[store][at].0 / 1000.0));
            let (others, fits) = ([rocks, fjall, redb], data < memory);
            let (peers, shown) =
                if fits { (&others[..], &[sled][..]) } else { (&[sled][..], &others[..]) };
            let work =
                format!("{name}, {size} bytes, {}", if fits { "in memory" } else { "8× memory" });
            let record = Record::new(work, "µs", ours, peers).beside(shown);
            record.target((*name != "Load").then_some(2.0)).print();
        }
    }
    dictionary();
}

/// Compresses made-up JSON records in blocks, as runs do, with and without a trained dictionary.
fn dictionary() {
    let mut random = fastrand::Rng::with_seed(2);
    let record = |number| {
        let (city, plan) = (
            ["Lyon", "Osaka", "Quito", "Perth"][random.usize(..4)],
            ["free", "team"][random.usize(..2)],
        );
        let (id, seen, visits) =
            (scattered(number), 1_790_000_000 + random.u32(..9_000_000), random.u16(..900));
        format!(
            r#"{{"id":"{id:016x}","city":"{city}","plan":"{plan}","last_seen":{seen},"visits":{visits}}}"#
        )
    };
    let text: String = (0..100_000).map(record).collect();
    let blocks: Vec<_> = text.as_bytes().chunks(2 << 10).collect();
    let mut trained = Vec::new();
    let training = time(|| trained = zstd::dict::from_samples(&blocks[..800], 16 << 10).unwrap());
    let [without, with] = [&[][..], &trained].map(|dictionary| {
        let mut compressor = zstd::bulk::Compressor::with_dictionary(1, dictionary).unwrap();
        let bytes: usize =
            blocks.iter().map(|block| compressor.compress(block).unwrap().len()).sum();
        100.0 * bytes as f64 / text.len() as f64
    });
    println!(
        "\nA trained zstd dictionary takes blocks of small JSON records from {without:.1}% of their size to \
         {with:.1}%, and {:.0} ms to train.",
        training / 1e6
    );
}
