//! Distinct tokens, numbered from 0 as they come.
//!
//! Encoding spends most of its time here. A token of up to 8 bytes lies in its slot, so that finding it
//! touches one cache line.

use std::hint::select_unpredictable;
use std::ops::{Deref, DerefMut, Range};

use bytemuck::{Pod, Zeroable};
use emberkv_api::Buffer;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::stage::MISSING;
use crate::texts::Texts;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Slot {
    /// A short token's bytes, or a long one's hash.
    word: u64,
    /// 0 in an empty slot.
    len: u32,
    id: u32,
}

/// A power of two of slots, or none. Many of them get huge pages.
struct Slots(Buffer);

impl Slots {
    fn new(len: usize) -> Self {
        Self(Buffer::new(len * size_of::<Slot>()).expect("memory for the distinct tokens"))
    }
}

impl Deref for Slots {
    type Target = [Slot];

    #[inline(always)]
    fn deref(&self) -> &[Slot] {
        bytemuck::cast_slice(&self.0)
    }
}

impl DerefMut for Slots {
    fn deref_mut(&mut self) -> &mut [Slot] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}

impl Clone for Slots {
    fn clone(&self) -> Self {
        let mut copy = Self::new(self.len());
        copy.copy_from_slice(self);
        copy
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Vec<String>", into = "Vec<String>")]
pub(super) struct Dictionary {
    slots: Slots,
    /// Keeps any choice of tokens from colliding every time.
    seed: u64,
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Default for Dictionary {
    fn default() -> Self {
        Self {
            slots: Slots::new(0),
            seed: fastrand::u64(..) | 1,
            bytes: Vec::new(),
            ends: Vec::new(),
        }
    }
}

impl Dictionary {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn token(&self, id: usize) -> &[u8] {
        &self.bytes[self.span(id)]
    }

    pub fn text(&self, id: usize) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(self.token(id))
    }

    fn span(&self, id: usize) -> Range<usize> {
        id.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[id]
    }

    #[inline(always)]
    fn word(&self, text: &[u8], span: &Range<usize>) -> u64 {
        match (span.len(), text[span.start..].first_chunk()) {
            (len @ 1..=8, Some(&bytes)) => u64::from_le_bytes(bytes) & u64::MAX >> (64 - 8 * len),
            (..=8, _) => {
                text[span.clone()].iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
            }
            _ => xxh3_64_with_seed(&text[span.clone()], self.seed),
        }
    }

    #[inline(always)]
    fn mixed(&self, word: u64) -> usize {
        let product = u128::from(word ^ self.seed) * 0x9e37_79b9_7f4a_7c15;
        let mixed = (product as u64 ^ (product >> 64) as u64).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        (mixed >> 32) as usize
    }

    #[inline(always)]
    fn home(&self, word: u64) -> usize {
        self.mixed(word) & self.slots.len().wrapping_sub(1)
    }

    /// Stages each missing cell, and the id of each short token that is in the slot where it belongs.
    /// Returns the other rows, in order. No branch depends on a cell, so their loads overlap.
    pub fn find_short(
        &self,
        texts: &Texts<'_>,
        out: &mut [f64],
    ) -> impl Iterator<Item = usize> + use<> {
        let (bytes, none) = (&*texts.bytes, [Slot::default()]);
        let slots = if self.slots.is_empty() { &none } else { &self.slots[..] };
        let (mut others, mut count) = (vec![0; out.len()], 0);
        let word = |span: &Range<usize>| {
            let word = bytes[span.start..]
                .first_chunk()
                .map_or(u64::MAX, |&word| u64::from_le_bytes(word));
            let is_short = (span.len() <= 8) & (span.start + 8 <= bytes.len());
            (
                word & !u64::MAX.unbounded_shl(8 * span.len() as u32),
                select_unpredictable(is_short, span.len() as u32, u32::MAX),
            )
        };
        let words: Vec<_> = texts.spans.iter().map(word).collect();
        let found: Vec<_> =
            words.iter().map(|&(word, _)| slots[self.mixed(word) & (slots.len() - 1)]).collect();
        for (row, ((out, span), (&(word, len), slot))) in
            out.iter_mut().zip(&texts.spans).zip(words.iter().zip(found)).enumerate()
        {
            *out = f64::from_bits(select_unpredictable(
                span.is_empty(),
                MISSING.to_bits(),
                f64::from(slot.id).to_bits(),
            ));
            others[count] = row as u32;
            count += usize::from(!span.is_empty() & ((slot.word != word) | (slot.len != len)));
        }
        others.into_iter().take(count).map(|row| row as usize)
    }

    /// The token's id, or else the slot for it.
    #[inline(always)]
    fn probe(&self, word: u64, token: &[u8]) -> Result<usize, usize> {
        let mut at = self.home(word);
        while let Some(slot) = self.slots.get(at).filter(|slot| slot.len != 0) {
            if slot.word == word
                && slot.len == token.len() as u32
                && (token.len() <= 8 || self.token(slot.id as usize) == token)
            {
                return Ok(slot.id as usize);
            }
            at = (at + 1) & (self.slots.len() - 1);
        }
        Err(at)
    }

    /// The id of the token at `span` in `text`.
    #[inline(always)]
    pub fn find(&self, text: &[u8], span: Range<usize>) -> Option<usize> {
        self.probe(self.word(text, &span), &text[span]).ok()
    }

    /// The same, with a new id for a new token, which must not be empty.
    #[inline(always)]
    pub fn insert(&mut self, text: &[u8], span: Range<usize>) -> usize {
        let (word, token) = (self.word(text, &span), &text[span]);
        self.probe(word, token).unwrap_or_else(|at| self.add(word, token, at))
    }

    /// The same for a token of `other`.
    pub fn adopt(&mut self, other: &Self, id: usize) -> usize {
        self.insert(&other.bytes, other.span(id))
    }

    #[inline(never)]
    fn add(&mut self, word: u64, token: &[u8], at: usize) -> usize {
        let id = self.len();
        let slot = Slot {
            word,
            len: token.len() as u32,
            id: u32::try_from(id).expect("memory for fewer tokens"),
        };
        self.bytes.extend_from_slice(token);
        self.ends.push(self.bytes.len());
        // A small table can afford to be sparse, which spares mispredicted probes.
        let load = if self.slots.len() <= 1 << 12 { 8 } else { 2 };
        if self.len() * load <= self.slots.len() {
            self.slots[at] = slot;
            return id;
        }
        let larger = Slots::new((4 * self.slots.len()).max(16));
        for slot in std::mem::replace(&mut self.slots, larger)
            .iter()
            .copied()
            .chain([slot])
            .filter(|slot| slot.len != 0)
        {
            let mut at = self.home(slot.word);
            while self.slots[at].len != 0 {
                at = (at + 1) & (self.slots.len() - 1);
            }
            self.slots[at] = slot;
        }
        id
    }
}

impl From<Vec<String>> for Dictionary {
    fn from(tokens: Vec<String>) -> Self {
        let mut dictionary = Self::default();
        tokens
            .iter()
            .filter(|token| !token.is_empty())
            .for_each(|token| _ = dictionary.insert(token.as_bytes(), 0..token.len()));
        dictionary
    }
}

impl From<Dictionary> for Vec<String> {
    fn from(dictionary: Dictionary) -> Self {
        (0..dictionary.len()).map(|id| dictionary.text(id).into_owned()).collect()
    }
}
