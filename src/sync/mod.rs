//! The locks and threads of a store. In unit tests they are shuttle's, which picks the order of threads.
//!
//! A lock that is never held while taking another, such as the one for placing files, is not one of these.

#[cfg(not(test))]
pub(crate) use {
    parking_lot::{MappedMutexGuard, Mutex, MutexGuard, RwLock},
    std::{sync as plain, thread},
};
#[cfg(test)]
mod interleavings;

#[cfg(test)]
pub(crate) use {
    shuttle::{sync as plain, thread},
    shuttle_parking_lot::{MappedMutexGuard, Mutex, MutexGuard, RwLock},
};
