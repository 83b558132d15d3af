//! Lets a default build use the instructions of the processor that it runs on.

/// Runs `work` compiled for the best instruction set at hand. Only code that is inlined into it
/// gains, so the closure and what it calls should be `#[inline(always)]`.
#[inline(always)]
pub(crate) fn dispatch<R>(work: impl FnOnce() -> R) -> R {
    pulp::Arch::new().dispatch(work)
}
