//! The checks for the accessor of a keyed table.

use std::borrow::Borrow;
use std::fmt::Debug;
use std::time::Duration;

use bytes::Bytes;
use proptest::prelude::*;

use super::{for_all, rebuilt};
use crate::{Accessor, Entry, Verdict};

/// Checks `accessor` on `values`, and on arbitrary and slightly damaged bytes.
///
/// # Panics
/// If it breaks its contract.
pub fn check_accessor<A, S>(accessor: &A, values: &S)
where
    A: Accessor<Input: PartialEq + Debug, Value: Borrow<A::Input>>,
    S: Strategy<Value: Borrow<A::Input>>,
{
    let again = rebuilt(accessor);
    for_all(256, &(values, any::<(usize, u8)>()), |(value, (at, byte))| {
        let mut bytes = accessor.encode(value.borrow())?.into_owned();
        let decoded = again.decode(bytes.clone().into())?;
        prop_assert_eq!(
            Borrow::<A::Input>::borrow(&decoded),
            Borrow::<A::Input>::borrow(&value),
            "a value does not come back"
        );
        prop_assert!(
            again.validate(&bytes.clone().into()).is_ok(),
            "an encoded value is not valid"
        );
        compare(accessor, &again, &bytes);
        if let Some(at) = at.checked_rem(bytes.len()) {
            bytes[at] = byte;
            compare(accessor, &again, &bytes);
            compare(accessor, &again, &bytes[..at]);
        }
        Ok(())
    });
    for_all(1024, &prop::collection::vec(any::<u8>(), 0..40), |bytes| {
        compare(accessor, &again, &bytes);
        Ok(())
    });
}

/// The body of a fuzz target: `fuzz_target!(|data| fuzz_accessor(&Mine, data));`.
///
/// # Panics
/// If `accessor` breaks its contract on `data`.
pub fn fuzz_accessor<A: Accessor>(accessor: &A, data: &[u8]) {
    compare(accessor, &rebuilt(accessor), data);
}

fn compare<A: Accessor>(accessor: &A, again: &A, bytes: &[u8]) {
    let (value, is_valid) =
        (Bytes::copy_from_slice(bytes), accessor.validate(&Bytes::copy_from_slice(bytes)).is_ok());
    assert_eq!(accessor.decode(value.clone()).is_ok(), is_valid, "validate and decode disagree");
    if !is_valid {
        return;
    }
    assert_eq!(accessor.cost(bytes), again.cost(bytes), "the cost of the same bytes varies");
    for days in [0, 1, 400] {
        let entry = Entry::new(b"key", &value, Duration::from_secs(days * 86_400));
        let [(verdict, rewritten), second] = [accessor, again].map(|accessor| {
            let mut rewritten = Vec::new();
            (
                accessor.shrink(&entry, &mut rewritten).expect("a shrink takes any valid value"),
                rewritten,
            )
        });
        assert_eq!(
            (verdict, &rewritten),
            (second.0, &second.1),
            "two shrinks of one value disagree"
        );
        assert!(
            accessor.shrinks() || verdict == Verdict::Keep,
            "it shrinks, and says that it does not"
        );
        assert!(
            verdict != Verdict::Rewrite || accessor.validate(&rewritten.into()).is_ok(),
            "a shrink writes an invalid value"
        );
    }
}
