//! Iterates over a keyed table as it was at one moment.

use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use bytes::Bytes;
use emberkv_api::{Accessor, Result};

use super::item::{Item, Now};
use super::merge::Merge;

/// Keys and values in order of key. It keeps their files until it is dropped.
pub struct Scan<A> {
    pub(super) accessor: Arc<A>,
    /// `None` once past the end.
    pub(super) merge: Option<Merge>,
    pub(super) end: Bound<Vec<u8>>,
    pub(super) now: Now,
}

impl<A: Accessor> Scan<A> {
    pub(crate) fn next_item(&mut self) -> Option<Result<Item>> {
        let (range, lifetime) =
            ((Bound::Unbounded, self.end.as_ref().map(Vec::as_slice)), self.accessor.lifetime());
        loop {
            match self.merge.as_mut()?.next()? {
                Ok(item) if !RangeBounds::<[u8]>::contains(&range, item.key()) => self.merge = None,
                Ok(item) if !item.is_live(lifetime, || self.now) => {}
                found => return Some(found),
            }
        }
    }

    /// Just the keys, which leaves large values unread.
    pub fn keys(mut self) -> impl Iterator<Item = Result<Bytes>> {
        std::iter::from_fn(move || {
            Some(self.next_item()?.map(|item| Bytes::copy_from_slice(item.key())))
        })
    }
}

impl<A: Accessor> Iterator for Scan<A> {
    type Item = Result<(Bytes, A::Value)>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.next_item()?.and_then(|item| {
            let value = self
                .accessor
                .decode(item.value()?)
                .map_err(|error| Item::blame(item.key(), error))?;
            Ok((item.bytes.slice(..usize::from(item.key_len)), value))
        }))
    }
}
