//! `emberkv._native`: the Rust API with its generics taken off. The Python package checks and
//! converts arguments, and has the documentation. Options and reports cross as JSON.

mod cache;
mod calls;
mod clicks;
mod events;
mod fingerprint;
mod frames;
mod jobs;
mod keyed;
mod keys;
mod matrices;
mod results;
mod rows;
mod sharding;
mod store;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;

    use emberkv::cli::{Registry, run_with};
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{
        cache::{Cache, Claim},
        clicks::ClickLog,
        fingerprint::{Call, fingerprint},
        frames::{Encoder, Frame, Frames, Input, arrow_digests},
        keyed::{Keyed, KeyedScan},
        keys::{hash_ids, hash_objects},
        matrices::{Matrices, Matrix, Traced},
        rows::{RowScan, Rows},
        sharding::{Parcels, Piece, Router, Routes, checksum, memory, place},
        store::{Store, check, drain, repair, tags_of},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(_module: &Bound<'_, PyModule>) -> PyResult<()> {
        super::events::listen();
        Ok(())
    }

    #[pyfunction]
    fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| run_with(Registry::builtin(), arguments))
    }
}
