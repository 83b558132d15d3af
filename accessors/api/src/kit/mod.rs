//! Checks an accessor against its contract, with no store. `emberkv::kit` adds a real one.
//!
//! The engine keeps copies of a value in two tiers and rebuilds an accessor from its options, so
//! these checks run each method twice, on copies and on a rebuilt accessor, and compare.

mod keyed;
mod rows;

use std::fmt::Debug;

pub use keyed::{check_accessor, fuzz_accessor};
pub use proptest;
use proptest::strategy::Strategy;
use proptest::test_runner::{Config, TestCaseResult, TestRunner};
pub use rows::{check_row_accessor, fuzz_row_accessor};

use crate::Configured;

/// Runs `test` on `cases` values from `strategy`.
///
/// # Panics
/// With the smallest value that fails, and why.
pub fn for_all<S: Strategy<Value: Debug>>(
    cases: u32,
    strategy: &S,
    test: impl Fn(S::Value) -> TestCaseResult,
) {
    let config =
        Config { cases, failure_persistence: None, max_shrink_iters: 500, ..Config::default() };
    if let Err(failure) = TestRunner::new(config).run(strategy, test) {
        panic!("the accessor breaks its contract: {failure}");
    }
}

/// The accessor as a reopened store would build it.
///
/// # Panics
/// If its options do not give it back.
pub fn rebuilt<A: Configured>(accessor: &A) -> A {
    let options = accessor.options();
    let again = A::from_options(&options).expect("an accessor is built from its own options");
    assert_eq!(again.options(), options, "the options change when the accessor is rebuilt");
    let unknown = A::FIXED.iter().find(|name| options.get(name).is_none());
    assert_eq!(unknown, None, "FIXED names an option that there is not");
    again
}
