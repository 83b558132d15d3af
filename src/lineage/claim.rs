//! A miss: becoming the one who computes a key, and storing the value.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use emberkv_api::{Bytes, Result, Value};

use super::cache::Tiers;
use super::disk::Lock;
use super::record::{Header, kind_name};
use super::speeds::Transfer;
use super::{Cache, Hit, Item, Key};
use crate::keyed::Now;

/// The longest that a waiter goes without looking up.
const LONGEST_NAP: Duration = Duration::from_millis(20);
/// A smaller value is written about as fast as a thread starts.
const SMALLEST_BEHIND: usize = 256 << 10;

/// Processes may as well take turns at what is computed faster than this.
const WORTH_A_MARK: Duration = Duration::from_millis(50);

/// What asking for a key led to.
pub enum Lookup<V> {
    /// The value was there, or came while the caller waited.
    Hit(Hit<V>),
    /// The caller is to compute it.
    Miss(Claim),
}

/// The turn to compute a key. If it is dropped unfilled, or its process dies, a waiter takes over.
#[must_use]
pub struct Claim {
    cache: Cache,
    key: Key,
    has_placeholder: bool,
    lock: Option<Lock>,
    is_cacheable: bool,
    since: Instant,
}

impl Cache {
    /// The value of `key`, or the turn to compute it. While someone else has that turn it waits, and
    /// calls `carry_on` now and then, whose error ends the wait.
    pub fn claim<V: Value>(
        &self,
        key: Key,
        carry_on: &dyn Fn() -> Result<()>,
    ) -> Result<Lookup<V>> {
        if let Some(hit) = self.find_in_memory(key)? {
            return Ok(Lookup::Hit(hit));
        }
        let (tiers, since) = (self.tiers(), Instant::now());
        let mut claim = Claim {
            cache: self.clone(),
            key,
            has_placeholder: false,
            lock: None,
            is_cacheable: true,
            since,
        };
        let nap = || (since.elapsed() / 8 + Duration::from_micros(100)).min(LONGEST_NAP);
        while !claim.has_placeholder && since.elapsed() <= self.patience {
            match tiers.placeholders.enter(key.digest) {
                None => claim.has_placeholder = true,
                Some(other) if other.producer == std::thread::current().id() => break,
                Some(other) if other.wait(LONGEST_NAP) == Some(false) => break,
                Some(_) => carry_on()?,
            }
        }
        // The last producer may have finished since the first look.
        let mut hit = self.find(key)?;
        while hit.is_none()
            && claim.has_placeholder
            && claim.lock.is_none()
            && since.elapsed() <= self.patience
        {
            claim.lock = tiers.disk.home.try_lock(key.digest)?;
            if claim.lock.is_none() {
                if tiers.disk.home.is_unkept(key.digest) {
                    break;
                }
                carry_on()?;
                std::thread::sleep(nap());
            }
            hit = self.find_on_disk(key)?;
        }
        if let Some(hit) = hit {
            return Ok(Lookup::Hit(hit));
        }
        tiers.count(|stats| stats.misses += 1);
        claim.since = Instant::now();
        Ok(Lookup::Miss(claim))
    }

    /// Makes `key` another name for `value`, which `origin` made. The value is held and written once.
    pub fn alias<V: Value>(
        &self,
        key: Key,
        value: &V,
        origin: &Item,
        cost: Duration,
    ) -> Result<()> {
        let (tiers, bytes, log) = (self.current()?, value.to_bytes()?, origin.to_short_log());
        let held = tiers
            .memory
            .state
            .lock()
            .peek(origin.digest())
            .map(|entry| (Arc::clone(&entry.value), entry.cost));
        let own = header::<V>(
            origin.into(),
            value,
            held.as_ref().map_or(Duration::ZERO, |held| held.1),
            bytes.len(),
            &log,
        );
        let is_written = tiers.is_for_disk(key, &own, cost)?;
        if is_written {
            self.flush();
            if tiers.disk.home.header(own.key).ok().flatten().is_none() {
                // Until its alias is there, the value has to stand on the alias's cost.
                tiers.write(Header { cost_nanos: cost.as_nanos() as u64, ..own }, &bytes, &log);
            }
            tiers.write(
                Header { holder: own.key, ..header::<V>(key, value, cost, 0, &log) },
                &[],
                &log,
            );
        }
        let value = (held.map(|held| held.0), &bytes, own.kind);
        self.remember(key, value, cost, Some((own.key, log.into())), is_written).map(drop)
    }
}

fn header<V: Value>(key: Key, value: &V, cost: Duration, value_len: usize, log: &str) -> Header {
    Header {
        key: key.digest,
        holder: key.digest,
        group: key.group,
        kind: kind_name(V::KIND),
        cost_nanos: cost.as_nanos() as u64,
        height: key.height,
        used: Now::new().0,
        value_len: value_len as u64,
        log_len: log.len() as u64,
        is_sparse: value.is_sparse().into(),
        ..Header::zeroed()
    }
}

impl Tiers {
    fn is_for_disk(&self, key: Key, header: &Header, cost: Duration) -> Result<bool> {
        let is_worth_it = || {
            self.disk.speeds.is_worth_writing(
                header.value_len as usize,
                header.is_sparse != 0,
                cost,
            )
        };
        let fits = |budget: u64| header.disk_bytes() <= budget - budget / 8;
        Ok((key.always_on_disk || is_worth_it()) && fits(self.disk.home.budget()?))
    }

    /// A failure is counted, and the value is then only in memory.
    fn write(&self, header: Header, value: &[u8], log: &str) {
        let (start, outcome) = (Instant::now(), self.disk.write(header, value, log.as_bytes()));
        let state = &mut *self.memory.state.lock();
        state.stats.write_seconds += start.elapsed().as_secs_f64();
        match outcome {
            Ok(deleted) => {
                state.stats.disk_writes += 1;
                deleted.into_iter().for_each(|key| state.record_deletion(key));
            }
            Err(error) => {
                tracing::warn!(%error, "a cached value could not be written");
                state.stats.failed_writes += 1;
                state
                    .peek(header.key)
                    .inspect(|entry| entry.touched.store(0, std::sync::atomic::Ordering::Relaxed));
            }
        }
    }
}

impl Claim {
    /// The time since the turn began.
    pub fn elapsed(&self) -> Duration {
        self.since.elapsed()
    }

    /// Stores `value`, which took `cost` to compute in the way that `made_by` tells. Returns whether
    /// it was worth a place on disk.
    pub fn fill<V: Value>(mut self, value: &V, made_by: &Item, cost: Duration) -> Result<bool> {
        let (tiers, bytes): (_, Bytes) = (self.cache.current()?, value.to_bytes()?);
        let header = header(self.key, value, cost, bytes.len(), "");
        let is_written = tiers.is_for_disk(self.key, &header, cost)?;
        let mut state = tiers.memory.state.lock();
        if state.was_deleted(self.key.digest) {
            state.stats.misses_after_deletion += 1;
            state.stats.lost_seconds += cost.as_secs_f64();
        }
        drop(state);
        let is_held =
            self.cache.remember(self.key, (None, &bytes, header.kind), cost, None, is_written)?;
        self.is_cacheable = is_held || is_written;
        if !is_written && self.elapsed() >= WORTH_A_MARK {
            tiers.disk.home.mark_unkept(self.key.digest);
        }
        tiers.count(|stats| {
            stats.memory_writes += u64::from(is_held);
            stats.not_kept += u64::from(!self.is_cacheable);
        });
        if is_written {
            // If waiting adds under 2% to its cost, a value is safe from a kill before it is returned.
            let is_slow =
                tiers.disk.speeds.estimate(Transfer::Write, bytes.len(), value.is_sparse()) * 50
                    > cost;
            let is_behind = is_held
                && is_slow
                && bytes.len() >= SMALLEST_BEHIND
                && tiers.disk.home.writes_behind();
            // Other processes go on waiting until the value is there for them.
            let (owned, lock, log) =
                (Arc::clone(self.cache.tiers()), self.lock.take(), made_by.to_short_log());
            let write = move || {
                owned.write(Header { log_len: log.len() as u64, ..header }, &bytes, &log);
                drop(lock);
            };
            if is_behind {
                let mut writer = tiers.writer.lock();
                writer.take().map(std::thread::JoinHandle::join);
                *writer = Some(std::thread::spawn(write));
            } else {
                write();
            }
        }
        Ok(is_written)
    }

    /// Gives up because the value cannot be stored, so that waiters compute it side by side.
    pub fn skip(mut self) {
        self.is_cacheable = false;
        if self.elapsed() >= WORTH_A_MARK {
            self.cache.tiers().disk.home.mark_unkept(self.key.digest);
        }
        self.cache.tiers().count(|stats| stats.not_kept += 1);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if !self.cache.tiers().process.is_current() {
            return std::mem::forget(self.lock.take());
        }
        self.lock = None;
        if self.has_placeholder {
            self.cache.tiers().placeholders.leave(self.key.digest, self.is_cacheable);
        }
    }
}
