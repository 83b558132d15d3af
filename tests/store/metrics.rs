//! What a store tells a recorder of metrics.

use emberkv::Pass;
use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use serde_json::json;

use crate::support::*;

#[test]
fn a_store_counts_hits_commits_and_passes() {
    let (sandbox, recorder) = (Sandbox::new(), DebuggingRecorder::new());
    let store = sandbox.open(SMALL).unwrap();
    let table = store.row_table("t", ctr(json!({}))).unwrap();
    (0..3).for_each(|_| push(&table, 0..10, 1.0, 1.0));
    table.compact(Pass::new()).unwrap();
    let stats = store.stats().unwrap();
    assert_eq!((stats.commits.count, stats.passes.count, stats.pauses.count), (2, 1, 0));
    metrics::with_local_recorder(&recorder, || store.close()).unwrap();
    let recorded = recorder.snapshotter().snapshot().into_vec();
    for (name, count) in
        [("emberkv_hits_total", 20), ("emberkv_misses_total", 10), ("emberkv_passes_total", 1)]
    {
        assert!(recorded.iter().any(
            |(key, .., value)| key.key().name() == name && *value == DebugValue::Counter(count)
        ));
    }
}
