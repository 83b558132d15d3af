//! The built-in accessors pass the kit, and broken ones do not.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};

use emberkv::api::{Checkpoint, Clock, Configured, Entry, NoSave, Push, Verdict};
use emberkv::kit::{check_accessor, check_row_accessor};
use emberkv::{Accessor, Bytes, Error, Options, Raw, Result, RowAccessor, Typed};
use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::json;

use crate::support::*;

#[test]
fn the_built_in_accessors_keep_the_contract() {
    check_accessor(Raw, vec(any::<u8>(), 0..100));
    type Nested = (String, Option<u64>, BTreeMap<i32, Vec<bool>>);
    check_accessor(Typed::<Nested>::default(), any::<Nested>());
    for rule in ["naive", "adagrad", "std_adagrad", "adam", "shared_adam", "ftrl"] {
        let accessor =
            ctr(json!({"embedx_sgd.rule": rule, "random_admission": true, "ageing": "eager"}));
        check_row_accessor(accessor, vec(0f32..20.0, 12));
    }
    for optimizer in ["sgd", "adagrad", "rowwise_adagrad", "adam"] {
        let accessor = emberkv::Embedding::default().with("optimizer", optimizer).unwrap();
        check_row_accessor(accessor, vec(-20f32..20.0, 16));
    }
}

/// A number, with one fault if `FAULT` is not 0.
pub struct Flawed<const FAULT: u8>;

static CALLS: AtomicU32 = AtomicU32::new(0);

impl<const FAULT: u8> Configured for Flawed<FAULT> {
    const NAME: &'static str = "flawed";

    fn from_options(_: &Options) -> Result<Self> {
        Ok(Self)
    }
}

impl<const FAULT: u8> Accessor for Flawed<FAULT> {
    type Input = u16;
    type Value = u16;
    type Save = Checkpoint;

    fn encode<'a>(&self, value: &'a u16) -> Result<Cow<'a, [u8]>> {
        Ok(if FAULT == 1 { value & 0x7fff } else { *value }.to_le_bytes().to_vec().into())
    }

    fn decode(&self, bytes: Bytes) -> Result<u16> {
        let bytes = if FAULT == 2 { &bytes[..2] } else { &bytes };
        bytes.try_into().map(u16::from_le_bytes).map_err(Error::bad_input)
    }

    fn shrink(&self, entry: &Entry<'_>, rewritten: &mut Vec<u8>) -> Result<Verdict> {
        rewritten.extend([entry.value[0] / 2, entry.value[1]].into_iter().take(if FAULT == 3 {
            1
        } else {
            2
        }));
        assert!(FAULT != 5, "a deliberate panic");
        let drops = if FAULT == 4 {
            CALLS.fetch_add(1, Ordering::Relaxed).is_multiple_of(7)
        } else {
            entry.value[0] < 50
        };
        Ok(if drops { Verdict::Drop } else { Verdict::Rewrite })
    }
}

impl<const FAULT: u8> RowAccessor for Flawed<FAULT> {
    type Save = NoSave;

    fn widths(&self) -> Vec<usize> {
        vec![1]
    }

    fn pull_width(&self) -> usize {
        if FAULT == 1 { 2 } else { 1 }
    }

    fn push_width(&self) -> usize {
        1
    }

    fn select(&self, row: &[f32], _: Clock, out: &mut [f32]) {
        out[0] = row[0];
    }

    fn update(&self, row: &mut [f32], push: &Push<'_>) -> bool {
        assert!(FAULT != 5 || push.values[0] >= 0.0, "a deliberate panic");
        row[0] +=
            if FAULT == 4 { CALLS.fetch_add(1, Ordering::Relaxed) as f32 } else { push.values[0] };
        FAULT == 2
    }

    fn shrink(&self, row: &mut [f32], _: Clock) -> Verdict {
        row[0] /= 2.0;
        if FAULT == 3 { Verdict::Keep } else { Verdict::Rewrite }
    }
}

/// What the kit says of each kind of accessor with this fault.
fn complaints<const FAULT: u8>() -> [String; 2] {
    let checks: [fn(); 2] = [
        || check_accessor(Flawed::<FAULT>, any::<u16>()),
        || check_row_accessor(Flawed::<FAULT>, vec(0f32..9.0, 1)),
    ];
    checks.map(|check| {
        std::panic::catch_unwind(check)
            .err()
            .map_or(String::new(), |panic| *panic.downcast().unwrap())
    })
}

#[test]
fn each_deliberate_fault_is_caught() {
    assert_eq!(complaints::<0>(), ["", ""]);
    let cases = [
        (complaints::<1>(), ["does not come back", "does not fill its whole width"]),
        (complaints::<2>(), ["out of range", "past its last width"]),
        (complaints::<3>(), ["writes an invalid value", "changes a row and says Keep"]),
        (complaints::<4>(), ["two shrinks of one value disagree", "give different rows"]),
        (complaints::<5>(), ["a deliberate panic", "a deliberate panic"]),
    ];
    for (said, expected) in cases {
        assert!(
            said.iter().zip(expected).all(|(said, expected)| said.contains(expected)),
            "{said:?}"
        );
    }
}

#[test]
fn a_panic_fails_its_call_and_the_store_reopens_at_its_last_commit() {
    let sandbox = Sandbox::new();
    let store = sandbox.open(SMALL).unwrap();
    let (values, rows) = (
        store.table("values", Flawed::<5>).unwrap(),
        store.row_table("rows", Flawed::<5>).unwrap(),
    );
    values.put("key", &7).unwrap();
    rows.push(&[1], &[2.0]).unwrap();
    store.commit().unwrap();
    let panics =
        |call: &dyn Fn()| std::panic::catch_unwind(std::panic::AssertUnwindSafe(call)).is_err();
    assert!(panics(&|| drop(values.compact(emberkv::Pass::new().shrink()))));
    values.put("key", &8).unwrap();
    assert!(panics(&|| drop(rows.push(&[1, 1], &[5.0, -1.0]))));
    assert_refused(store.close(), "a panic during a write");

    // The command line lacks this accessor, and says so without harming its tables.
    sandbox.fails(
        "compact store",
        1,
        "table `rows` has the flawed accessor, which this program lacks",
    );
    assert_eq!(sandbox.json("stats store")["tables"][1]["rows"], 1);
    let store = sandbox.open(SMALL).unwrap();
    assert_eq!(store.table("values", Flawed::<0>).unwrap().get("key").unwrap(), Some(7));
    assert_eq!(
        store.row_table("rows", Flawed::<0>).unwrap().get_rows(&[1]).unwrap(),
        [Some(vec![2.0])]
    );
}
