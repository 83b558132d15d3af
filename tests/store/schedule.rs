//! The scheduler's rules, and what they gain.

use std::time::Duration;

use emberkv::schedule::{Fate, Resource, Rng, Rules, Task, qualities, round};
use proptest::prelude::*;

const RULES: Rules = Rules::USUAL;
const GOOD: Resource = Resource { quality: 1.0, given: None };

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

proptest! {
    #[test]
    fn a_round_keeps_every_rule(
        tasks in prop::collection::vec((-2..3i32, prop::collection::vec(0..6usize, 0..4)), 0..8),
        resources in prop::collection::vec((0..=4u8, prop::option::of(0..=9u64)), 0..6),
        seed: u64,
    ) {
        let (rules, now) = (Rules { cool_down: ms(5), ..RULES }, ms(9));
        let tasks = Vec::from_iter(tasks.into_iter().map(|(priority, candidates)| Task { priority, since: now, candidates }));
        let resources = Vec::from_iter(resources.into_iter().map(|(quarters, given)| Resource { quality: f64::from(quarters) / 4.0, given: given.map(ms) }));
        let fates = round(&tasks, &resources, &rules, now, &mut Rng::with_seed(seed));
        prop_assert_eq!(&fates, &round(&tasks, &resources, &rules, now, &mut Rng::with_seed(seed)));
        for (task, fate) in tasks.iter().zip(&fates) {
            let has_hope = task.candidates.iter().any(|&at| resources.get(at).is_some_and(|it| it.quality > 0.5));
            prop_assert_eq!(*fate == Fate::BelowFloor, !has_hope);
        }
        for (at, resource) in resources.iter().enumerate() {
            let with = |fate| tasks.iter().zip(&fates).filter(move |(_, own)| **own == fate).map(|(task, _)| task);
            let passed_over = with(Fate::Waiting).filter(|task| task.candidates.contains(&at)).map(|task| task.priority).max();
            let is_ready = resource.quality > 0.5 && resource.given.is_none_or(|given| given <= ms(4));
            match Vec::from_iter(with(Fate::Placed(at)))[..] {
                [] => prop_assert!(!is_ready || passed_over.is_none()),
                [task] => prop_assert!(is_ready && task.candidates.contains(&at) && Some(task.priority) >= passed_over),
                _ => prop_assert!(false, "a resource has two tasks"),
            }
        }
    }
}

#[test]
fn ties_are_uniform_among_tasks_and_among_resources() {
    let (task, mut random) =
        (Task { candidates: (0..5).collect(), ..Task::default() }, Rng::with_seed(1));
    let (mut by_task, mut by_resource) = ([0; 5], [0; 5]);
    for _ in 0..50_000 {
        let fates = round(&vec![task.clone(); 5], &[GOOD], &RULES, ms(0), &mut random);
        by_task[fates.iter().position(|&fate| fate == Fate::Placed(0)).unwrap()] += 1;
        let Fate::Placed(at) =
            round(std::slice::from_ref(&task), &[GOOD; 5], &RULES, ms(0), &mut random)[0]
        else {
            panic!()
        };
        by_resource[at] += 1;
    }
    assert!(by_task.iter().chain(&by_resource).all(|count| (9_600..10_400).contains(count)));
}

#[test]
fn a_low_priority_does_not_starve() {
    let task = |priority, since| Task { priority, since, candidates: vec![0] };
    let wins = |&now: &u64| {
        round(
            &[task(0, ms(0)), task(2, ms(now))],
            &[GOOD],
            &RULES,
            ms(now),
            &mut Rng::with_seed(now),
        )[0] != Fate::Waiting
    };
    assert!((20..=30).contains(&(0..).find(wins).unwrap()) && (30..99).all(|now| wins(&now)));
}

/// The milliseconds that eight writers take over 400 files of 10 MB. A disk shares its speed among its
/// files. A file that does not fit wastes its time, and is then placed again.
fn simulate(
    mut place: impl FnMut(usize, &[(f64, usize)], &[Option<Duration>], Duration) -> Vec<usize>,
) -> u64 {
    const FILE: f64 = 10.0;
    let (speeds, mut rooms) = ([1.0, 1.0, 0.1, 1.0], [16e3, 16e3, 16e3, 45.0]);
    let (mut left, mut writing) = (400, Vec::<(usize, f64, Duration)>::new());
    for now in (0..).map(ms) {
        let on = |disk| writing.iter().filter(move |file| file.0 == disk);
        let loads = [0, 1, 2, 3].map(|disk| (rooms[disk], on(disk).count()));
        let given = [0, 1, 2, 3].map(|disk| on(disk).map(|file| file.2).max());
        writing.extend(
            place(left.min(8) - writing.len(), &loads, &given, now)
                .into_iter()
                .map(|disk| (disk, FILE, now)),
        );
        let sharing =
            [0, 1, 2, 3].map(|disk| writing.iter().filter(|file| file.0 == disk).count() as f64);
        writing.retain_mut(|(disk, unwritten, _)| {
            *unwritten -= speeds[*disk] / sharing[*disk];
            if *unwritten <= 0.0 && rooms[*disk] >= FILE {
                (rooms[*disk], left) = (rooms[*disk] - FILE, left - 1);
            }
            *unwritten > 0.0
        });
        if left == 0 {
            return now.as_millis() as u64;
        }
    }
    unreachable!("time goes on")
}

#[test]
fn with_a_slow_and_a_nearly_full_disk_it_beats_round_robin() {
    let (mut turns, mut random) = ((0..4).cycle(), Rng::with_seed(1));
    let in_turn = simulate(|waiting, _, _, _| turns.by_ref().take(waiting).collect());
    let scheduled = simulate(|waiting, loads, given, now| {
        let tasks = vec![Task { candidates: (0..4).collect(), ..Task::default() }; waiting];
        let resources = qualities(loads)
            .into_iter()
            .zip(given)
            .map(|(quality, &given)| Resource { quality, given });
        let fates = round(&tasks, &Vec::from_iter(resources), &RULES, now, &mut random);
        fates
            .into_iter()
            .filter_map(|fate| if let Fate::Placed(disk) = fate { Some(disk) } else { None })
            .collect()
    });
    println!("{scheduled} ms, and {in_turn} ms by round-robin");
    assert!(4 * scheduled < in_turn);
}
