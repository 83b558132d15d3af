//! The lineage cache, in both of its homes. Costs are stated and not measured.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use emberkv::lineage::{Item, Key, Level, Lookup};
use emberkv::{Bytes, Cache, Error, Pass, Policy, Store};

use crate::support::*;

const MIB: usize = 1 << 20;
const CHEAP: Duration = Duration::from_millis(1);
const DEAR: Duration = Duration::from_millis(500);

/// Runs `test` with a way to open, and open again, a cache of 8 MiB in each home.
fn in_both_homes(policy: Policy, test: impl Fn(&dyn Fn() -> Cache)) {
    let sandbox = Sandbox::new();
    test(&|| Cache::options().memory(SMALL).policy(policy).open(sandbox.path("cache")).unwrap());
    test(&|| {
        Store::options()
            .memory(SMALL)
            .policy(policy)
            .open(sandbox.path("store"))
            .unwrap()
            .cache("c")
            .unwrap()
    });
}

fn item(number: usize) -> Item {
    Item::literal(number, "INT64")
}

fn store_as(cache: &Cache, item: &Item, bytes: usize, cost: Duration) {
    let Ok(Lookup::<Bytes>::Miss(claim)) = cache.claim(item.into(), &|| Ok(())) else {
        panic!("a hit")
    };
    claim.fill(&Bytes::from(vec![item.digest().0[0]; bytes]), item, cost).unwrap();
    assert!(cache.stats().unwrap().memory_bytes <= SMALL as u64);
}

fn store(cache: &Cache, number: usize, bytes: usize, cost: Duration) {
    store_as(cache, &item(number), bytes, cost);
}

fn has(cache: &Cache, key: impl Into<Key>) -> bool {
    cache.find::<Bytes>(key.into()).unwrap().is_some()
}

#[test]
fn only_what_is_worth_it_survives_a_reopen() {
    in_both_homes(Policy::Cost, |open| {
        let cache = open();
        [(8, DEAR), (8, CHEAP), (MIB, DEAR), (20 * MIB, DEAR), (20 * MIB, CHEAP)]
            .iter()
            .enumerate()
            .for_each(|(number, &(bytes, cost))| store(&cache, number, bytes, cost));
        assert_eq!(cache.stats().unwrap().not_kept, 1);
        drop(cache);
        let cache = open();
        assert_eq!(
            [0, 1, 2, 3, 4].map(|number| has(&cache, &item(number))),
            [true, false, true, true, false]
        );
        assert!(has(&cache, &item(2)) && cache.stats().unwrap().memory_hits == 1);
    });
}

#[test]
fn reloads_make_room_and_can_be_evicted_again() {
    in_both_homes(Policy::Lru, |open| {
        let cache = open();
        (0..20).for_each(|number| store(&cache, number, MIB, DEAR));
        for number in (0..20).cycle().take(60) {
            assert!(
                has(&cache, &item(number)) && cache.stats().unwrap().memory_bytes <= SMALL as u64
            );
        }
        let stats = cache.stats().unwrap();
        assert_eq!((stats.disk_hits, stats.disk_writes, stats.deletions), (60, 20, 0));
    });
}

#[test]
fn each_policy_picks_its_own_victim() {
    let deep = (0..9).fold(item(2), |item, _| Item::instruction("-", [item]));
    let entries = [(item(0), 8), (item(1), 1), (deep, 8), (item(3), 8)];
    for (policy, victim) in [(Policy::Lru, 0), (Policy::Cost, 1), (Policy::DagHeight, 2)] {
        in_both_homes(policy, |open| {
            let cache = open();
            entries
                .iter()
                .for_each(|(item, millis)| store_as(&cache, item, 2 * MIB, CHEAP * *millis));
            assert_eq!(
                entries.iter().map(|(item, _)| has(&cache, item)).collect::<Vec<_>>(),
                [0, 1, 2, 3].map(|at| at != victim)
            );
            store_as(&cache, &entries[victim].0, 8, CHEAP);
            let stats = cache.stats().unwrap();
            assert_eq!(
                (stats.deletions, stats.misses_after_deletion, stats.lost_seconds),
                (1, 1, 0.001)
            );
        });
    }
}

#[test]
fn scores_age_and_a_look_is_not_a_use() {
    in_both_homes(Policy::Cost, |open| {
        let cache = open();
        store(&cache, 0, MIB, CHEAP);
        (0..100).for_each(|_| assert!(has(&cache, &item(0))));
        for number in 1..400 {
            store(&cache, number, MIB, CHEAP);
            let is_kept = cache.cost_of(item(0).digest()).unwrap().is_some();
            assert!(is_kept || number > 50);
        }
        assert!(!has(&cache, &item(0)));
    });
}

#[test]
fn pins_have_a_share_and_keys_are_charged() {
    in_both_homes(Policy::Lru, |open| {
        let cache = open();
        cache.set_disk_budget(0).unwrap();
        (0..40_000).for_each(|number| store(&cache, number, 8, DEAR));
        store(&cache, 40_000, 3 * MIB, CHEAP);
        assert_eq!([0, 5000, 40_000].map(|number| has(&cache, &item(number))), [true, false, true]);
    });
}

#[test]
fn the_disk_keeps_what_is_worth_most_within_its_budget() {
    in_both_homes(Policy::Cost, |open| {
        let cache = open();
        cache.set_disk_budget(5 * MIB as u64).unwrap();
        for number in 0..30 {
            store(&cache, number, MIB / 2, DEAR / if number % 10 == 0 { 1 } else { 20 });
            assert!(
                cache.list().unwrap().iter().map(|entry| entry.bytes).sum::<u64>()
                    <= 5 * MIB as u64
            );
        }
        cache.set_disk_budget(2 * MIB as u64).unwrap();
        assert_eq!(cache.compact(Pass::new().shrink()).unwrap().kept, 3);
        drop(cache);
        let cache = open();
        assert_eq!(
            Vec::from_iter((0..30).filter(|&number| has(&cache, &item(number)))),
            [0, 10, 20]
        );
    });
}

#[test]
fn aliases_share_one_value_which_lasts_as_long_as_any_of_them() {
    in_both_homes(Policy::Cost, |open| {
        let (cache, value) = (open(), Bytes::from(vec![item(0).digest().0[0]; 2 * MIB]));
        let alias = |number| Key::at(Level::Function, item(number).digest());
        store(&cache, 0, value.len(), CHEAP);
        [1, 2]
            .iter()
            .for_each(|&number| cache.alias(alias(number), &value, &item(0), DEAR).unwrap());
        let stats = cache.stats().unwrap();
        assert!(
            stats.memory_entries == 3 && stats.memory_bytes.max(stats.disk_bytes) < 3 * MIB as u64
        );
        (10..20).for_each(|number| store(&cache, number, 2 * MIB, CHEAP * 4));
        assert!(cache.find_in_memory::<Bytes>((&item(0)).into()).unwrap().is_none());
        assert!(cache.find_in_memory::<Bytes>(alias(1)).unwrap().is_some());
        drop(cache);
        let cache = open();
        let hit = cache.find::<Bytes>(alias(2)).unwrap().unwrap();
        assert!(
            hit.value == value && hit.origin().unwrap() == Some(item(0)) && has(&cache, alias(1))
        );
        assert!(cache.stats().unwrap().memory_bytes < 3 * MIB as u64);
    });
}

#[test]
fn eight_threads_compute_once_and_one_takes_over_from_a_failure() {
    in_both_homes(Policy::Cost, |open| {
        let (cache, runs) = (open(), AtomicUsize::new(0));
        let compute = || {
            std::thread::sleep(Duration::from_millis(30));
            // The cache is not locked meanwhile.
            assert_eq!(cache.get_or_compute(&item(1), || Ok(1.0)).unwrap(), 1.0);
            match runs.fetch_add(1, SeqCst) {
                0 => Err(Error::bad_input("failed")),
                1 => panic!("on purpose"),
                _ => Ok(7.0),
            }
        };
        let answers = std::thread::scope(|scope| {
            let threads = [(); 8].map(|()| scope.spawn(|| cache.get_or_compute(&item(0), compute)));
            threads.into_iter().filter_map(|thread| thread.join().ok()?.ok()).collect::<Vec<_>>()
        });
        assert_eq!((answers, runs.into_inner()), (vec![7.0; 6], 3));
    });
}

#[test]
fn a_wait_can_time_out_or_be_cancelled() {
    in_both_homes(Policy::Cost, |open| {
        let (cache, key) = (open(), Key::from(&item(0)));
        let _stuck = cache.claim::<f64>(key, &|| Ok(())).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                assert_refused(cache.claim::<f64>(key, &|| Err(Error::Cancelled)), "cancelled");
                assert_eq!(
                    cache.waiting_at_most(CHEAP).get_or_compute(&item(0), || Ok(2.0)).unwrap(),
                    2.0
                );
            });
        });
    });
}

#[test]
fn damage_is_a_counted_miss_and_a_failed_write_is_no_error() {
    let sandbox = Sandbox::new();
    let open = || Cache::options().memory(SMALL).open(sandbox.path("cache")).unwrap();
    store(&open(), 0, 40, DEAR);
    let file = files_in(&sandbox.path("cache/values")).remove(0);
    let whole = std::fs::read(&file).unwrap();
    for at in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[at] ^= 4;
        for damaged in [&flipped[..], &whole[..at]] {
            std::fs::write(&file, damaged).unwrap();
            let cache = open();
            assert!(!has(&cache, &item(0)) || cache.lineage(item(0).digest()).unwrap().is_none());
            assert_eq!(cache.stats().unwrap().damaged, 1);
        }
    }
    let cache = open();
    std::fs::remove_dir(sandbox.path("cache/new")).unwrap();
    sandbox.write("cache/new", "in the way");
    store(&cache, 1, 8, DEAR);
    assert!(has(&cache, &item(1)) && cache.stats().unwrap().failed_writes == 1);
}

#[test]
fn the_command_line_lists_saves_and_shrinks_both_homes() {
    let (sandbox, matrix) = (Sandbox::new(), random_matrix(3, 2, 1.0, 0));
    let made_by = Item::instruction("tsmm", [item(0)]);
    for cache in [Cache::shared(sandbox.path("cache")), sandbox.open(SMALL).unwrap().cache("c")] {
        let Ok(Lookup::<emberkv::Matrix>::Miss(claim)) =
            cache.unwrap().claim((&made_by).into(), &|| Ok(()))
        else {
            panic!()
        };
        claim.fill(&matrix, &made_by, DEAR).unwrap();
    }
    let key = made_by.digest().to_string();
    for (home, number) in [("cache", 1), ("store", 2)] {
        assert_eq!(sandbox.json(&format!("lineage {home}"))["entries"][0]["key"], key);
        assert_eq!(sandbox.run(&format!("lineage {home} {}", &key[..4])), made_by.to_log());
        assert_eq!(
            sandbox.json(&format!("compact {home} --shrink --save checkpoint --to out/{{n}}"))["saved"],
            1
        );
        assert_eq!(read_matrix(&sandbox.path(&format!("out/{number}/{key}.bin"))).unwrap(), matrix);
        assert_eq!(
            Item::read_log(&sandbox.path(&format!("out/{number}/{key}.bin.lineage"))).unwrap(),
            made_by
        );
        sandbox.fails(&format!("compact {home} --save checkpoint --to out"), 2, "is taken");
        assert_eq!(sandbox.json(&format!("compact {home} --shrink --disk 1KiB"))["dropped"], 1);
        sandbox.fails(&format!("lineage {home} {key}"), 1, "no value");
    }
}
