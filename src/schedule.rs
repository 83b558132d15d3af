//! Places waiting tasks on resources: files on a store's disks, and shards on a cluster's nodes.
//!
//! The rules follow the `SimpleProrater` of the Generic Workflow Execution Service (Fraunhofer FIRST).

use std::time::Duration;

pub use fastrand::Rng;

/// Work that waits for a resource. Times are counted from any one moment.
#[derive(Clone, Debug, Default)]
pub struct Task {
    /// The higher, the sooner it is placed.
    pub priority: i32,
    /// When it began to wait.
    pub since: Duration,
    /// The numbers of the resources that can take it.
    pub candidates: Vec<usize>,
}

/// A disk or a node.
#[derive(Clone, Copy, Debug, Default)]
pub struct Resource {
    /// From 0, for one that is full, to 1.
    pub quality: f64,
    /// When it was last given a task, unless that task has ended.
    pub given: Option<Duration>,
}

/// What holds for every round.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// A resource needs a quality above this.
    pub min_quality: f64,
    /// How long a resource is left out after it is given a task, which its load does not show yet.
    pub cool_down: Duration,
    /// A task's priority rises by one each time it has waited this long.
    pub patience: Duration,
}

/// What a round did with one task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It goes to this resource.
    Placed(usize),
    /// It waits for the next round.
    Waiting,
    /// None of its candidates has a quality above the floor.
    BelowFloor,
}

/// Gives each resource at most one task, and returns the fate of each task.
pub fn round(
    tasks: &[Task],
    resources: &[Resource],
    rules: &Rules,
    now: Duration,
    random: &mut Rng,
) -> Vec<Fate> {
    let is_fit = |&at: &usize| resources.get(at).is_some_and(|it| it.quality > rules.min_quality);
    let has_cooled = |&at: &usize| {
        resources[at].given.is_none_or(|given| now.saturating_sub(given) >= rules.cool_down)
    };
    let rank = |task: &Task| {
        let waited = now.saturating_sub(task.since).as_nanos() / rules.patience.as_nanos().max(1);
        i128::from(task.priority) + waited as i128
    };
    let mut fates = Vec::from_iter(tasks.iter().map(|task| {
        if task.candidates.iter().any(is_fit) { Fate::Waiting } else { Fate::BelowFloor }
    }));
    let mut ready = Vec::from_iter((0..resources.len()).filter(is_fit).filter(has_cooled));
    random.shuffle(&mut ready);
    for resource in ready {
        let wants =
            |&at: &usize| fates[at] == Fate::Waiting && tasks[at].candidates.contains(&resource);
        let mut firsts = Vec::from_iter((0..tasks.len()).filter(wants));
        let top = firsts.iter().map(|&at| rank(&tasks[at])).max();
        firsts.retain(|&at| Some(rank(&tasks[at])) == top);
        random.choice(firsts).inspect(|&at| fates[at] = Fate::Placed(resource));
    }
    fates
}

/// The quality of each resource, from its room and the tasks in progress on it.
///
/// It is the room that one more task would have, beside the best of them. So a resource is below the
/// floor only if it has no room, or while a much better one exists.
pub fn qualities(loads: &[(f64, usize)]) -> Vec<f64> {
    let shares = loads.iter().map(|&(room, tasks)| room.max(0.0) / (1 + tasks) as f64);
    let best = shares.clone().fold(f64::MIN_POSITIVE, f64::max);
    shares.map(|share| share / best).collect()
}

impl Rules {
    /// The rules for [`qualities`]. A resource gets no task while its share of room is under half the best.
    pub const USUAL: Self = Self {
        min_quality: 0.5,
        cool_down: Duration::from_millis(1),
        patience: Duration::from_millis(10),
    };
}
