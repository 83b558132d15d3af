//! A mixed load on a bounded set of keys, under which memory, files and disk have to level off.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use emberkv::ctr::Save;
use emberkv::lineage::{Item, Lookup};
use emberkv::{Bytes, Ctr, Options, Pass, PassPolicy, Raw, Result, Store};

use crate::files_in;

const BUDGET: u64 = 16 << 20;
const MEASURES: [&str; 4] = ["KiB resident", "open files", "files", "KiB on disk"];

/// The load is in a process of its own, so that the memory is all its own.
pub fn levels_off(seconds: usize, _: u64) -> String {
    let (dir, mut command) =
        (tempfile::tempdir().unwrap(), Command::new(std::env::current_exe().unwrap()));
    // glibc allows this many heaps on a machine of 32 cores.
    command.env("MALLOC_ARENA_MAX", "256");
    let output =
        command.arg("mixed-load").arg(dir.path()).arg(seconds.to_string()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn measure(dir: &Path) -> [u64; 4] {
    let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
    let pages: u64 = statm.split(' ').nth(1).unwrap().parse().unwrap();
    let sizes = Vec::from_iter(files_in(dir).filter_map(|file| Some(file.metadata().ok()?.len())));
    let open = std::fs::read_dir("/proc/self/fd").unwrap().count();
    [
        (pages * rustix::param::page_size() as u64) >> 10,
        open as u64,
        sizes.len() as u64,
        sizes.iter().sum::<u64>() >> 10,
    ]
}

pub fn mixed_load(dir: &Path, seconds: u64) {
    // A program that has freed a large block makes glibc keep more.
    drop(std::hint::black_box(vec![0u8; 30 << 20]));
    let (idle, start, mut quarters) = (measure(dir)[0], Instant::now(), [const { Vec::new() }; 4]);
    let options = Store::options().memory(BUDGET as usize).threads(32);
    let options = options.commit_every(Duration::from_secs(1));
    let store = options.data_dirs([dir.join("disk")]).open(dir.join("store")).unwrap();
    let (mut work, mut rounds) = (rounds_of_work(&store, dir).unwrap(), 0);
    // A slow machine takes longer to fill its tables.
    (0..60).try_for_each(&mut work).unwrap();
    let filled = Instant::now();
    while let Some(samples) = quarters.get_mut((filled.elapsed().as_secs() * 4 / seconds) as usize)
    {
        work(60 + rounds).unwrap();
        samples.push(measure(dir));
        rounds += 1;
        std::thread::sleep(Duration::from_millis(100));
    }
    print!("{rounds} rounds in {} s; by quarter", start.elapsed().as_secs());
    for (at, name) in MEASURES.into_iter().enumerate() {
        let means = quarters.each_ref().map(|samples| {
            samples.iter().map(|sample| sample[at]).sum::<u64>() / samples.len().max(1) as u64
        });
        print!(", {name} {means:?}");
        // Merges make the figures swing, which a short run does not even out.
        let allowed = if seconds < 600 { 2.0 } else { 1.1 };
        assert!(means[3] as f64 <= allowed * means[1].max(means[0]) as f64, "{name}: {means:?}");
    }
    let most = quarters.iter().flatten().map(|sample| sample[0]).max().unwrap() - idle;
    assert!(most << 10 <= BUDGET * 11 / 10 + (48 << 20), "memory grew by {most} KiB");
    print!("; memory grew by at most {most} KiB");
}

/// Keys come into use and are shrunk away, so each round is new and the whole is bounded.
fn rounds_of_work(store: &Store, dir: &Path) -> Result<impl FnMut(u64) -> Result<()>> {
    let ctr = Ctr::default().with("delete_after_unseen_days", 2)?.with("shard_num", 4)?;
    let (rows, values) = (store.row_table("rows", ctr)?, store.table("values", Raw)?);
    let (cache, store, mut random) =
        (store.cache("cache")?, store.clone(), fastrand::Rng::with_seed(1));
    cache.set_disk_budget(4 << 20)?;
    let every = |millis, pass: Pass<'_, Save>, kind| {
        PassPolicy::every(Duration::from_millis(millis), pass.save(kind, dir.join("saves/{n}")))
    };
    rows.set_policy("base", every(2500, Pass::new().shrink(), Save::Base).keep(2))?;
    rows.set_policy("delta", every(900, Pass::new(), Save::Delta))?;
    Ok(move |round: u64| {
        let keys = Vec::from_iter((0..10_000).map(|_| round * 5000 + random.u64(..100_000)));
        rows.set_day(round as u32 / 10)?;
        rows.pull(&keys, &mut vec![0.0; keys.len() * 11])?;
        rows.push(&keys, &[1.0; 12].repeat(keys.len()))?;
        rows.delete(&keys[..100])?;
        rows.alter(&Options::new().with("delta_threshold", random.f32()))?;
        for len in [200_000].into_iter().chain([300; 400]) {
            let key = format!("{len} {}", random.usize(..2_000_000 / len));
            values.put(&key, &Vec::from_iter((0..len).map(|_| random.u8(..))))?;
            values.get(key)?;
        }
        values.prefix("300 11")?.try_for_each(|item| item.map(drop))?;
        let item = Item::literal(round, "INT64");
        if let Lookup::Miss(claim) = cache.claim::<Bytes>((&item).into(), &|| Ok(()))? {
            claim.fill(&Bytes::from(vec![1; 150_000]), &item, Duration::from_millis(50))?;
        }
        if round.is_multiple_of(10) {
            let name = format!("tag-{}", round % 20);
            let _ = store.delete_tag(&name);
            store.tag(&name)?;
        }
        Ok(())
    })
}
