//! The immutable nodes of a lineage DAG. Nothing here recurses, since loops make DAGs very deep.

use std::fmt::{self, Display, Write};
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use emberkv_api::{Error, Result};
use xxhash_rust::xxh3::xxh3_128;

/// The opcode of an item that stands for another of which only the digest and height are known.
const OPAQUE: &str = "digest";

/// 128 bits of XXH3 that stand for an item. They are the same in every process and release.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Digest(pub [u8; 16]);

impl Digest {
    /// The digest of some bytes.
    pub fn of(bytes: &[u8]) -> Self {
        Self(xxh3_128(bytes).to_be_bytes())
    }

    /// Half of it.
    pub(super) fn short(self) -> u64 {
        u128::from_be_bytes(self.0) as u64
    }
}

impl Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, formatter)
    }
}

impl std::str::FromStr for Digest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let number = u128::from_str_radix(text, 16).ok().filter(|_| text.len() == 32);
        let refuse = || Error::bad_input(format!("{text:?} is not 32 hex digits"));
        number.map(|number| Self(number.to_be_bytes())).ok_or_else(refuse)
    }
}

/// The kinds of item, with their letters in a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// A scalar.
    Literal = b'L',
    /// Data that was read or generated.
    Creation = b'C',
    /// An operation on its inputs.
    Instruction = b'I',
    /// One pass through the body of a loop.
    Dedup = b'D',
}

/// How a value was computed. Items are equal if their digests are, and clones share their DAG.
#[derive(Clone)]
pub struct Item(Arc<Node>);

struct Node {
    kind: Kind,
    /// The data of a leaf, or the opcode of any other.
    text: Box<str>,
    inputs: Vec<Item>,
    body: Option<Item>,
    digest: Digest,
    height: u64,
}

/// A field with whatever would break a line of a log written as `%` and hex digits.
fn escaped(field: &str) -> String {
    let mut out = String::with_capacity(field.len());
    for letter in field.chars() {
        match letter.is_whitespace() || letter.is_control() || "%°·".contains(letter) {
            true => letter.to_string().bytes().for_each(|byte| _ = write!(out, "%{byte:02X}")),
            false => out.push(letter),
        }
    }
    out
}

impl Item {
    pub(super) fn new(kind: Kind, text: String, inputs: Vec<Self>, body: Option<Self>) -> Self {
        let mut fields = Vec::with_capacity(9 + text.len() + 16 * inputs.len());
        fields.push(kind as u8);
        fields.extend((text.len() as u64).to_le_bytes());
        fields.extend(text.as_bytes());
        inputs.iter().for_each(|input| fields.extend(input.0.digest.0));
        let height = inputs.iter().map(Self::height).max().unwrap_or(0).saturating_add(1);
        let stands_for = || {
            let rest = text.strip_prefix("CP°")?.strip_prefix(OPAQUE)?.strip_prefix('°')?;
            let (digest, height) = rest.split_once('°').filter(|_| kind == Kind::Creation)?;
            Some((digest.parse().ok()?, height.parse().ok()?))
        };
        let (digest, height) = stands_for().unwrap_or((Digest::of(&fields), height));
        Self(Arc::new(Node { kind, text: text.into(), inputs, body, digest, height }))
    }

    /// A scalar of a type such as `INT64`, `FP64` or `STRING`.
    pub fn literal(value: impl Display, kind: &str) -> Self {
        let text = format!("{}·SCALAR·{}·true", escaped(&value.to_string()), escaped(kind));
        Self::new(Kind::Literal, text, Vec::new(), None)
    }

    /// Data that was read or generated. `parameters` must cover all that decides it, such as a seed
    /// or a [`file_version`](super::file_version).
    pub fn creation(opcode: &str, parameters: &[&dyn Display]) -> Self {
        let fields = parameters.iter().map(|parameter| escaped(&parameter.to_string()));
        let text =
            fields.fold(format!("CP°{}", escaped(opcode)), |text, field| text + "°" + &field);
        Self::new(Kind::Creation, text, Vec::new(), None)
    }

    /// An operation. Its scalar arguments are literal inputs.
    pub fn instruction(opcode: &str, inputs: impl IntoIterator<Item = Self>) -> Self {
        Self::new(Kind::Instruction, escaped(opcode), inputs.into_iter().collect(), None)
    }

    /// One output of a call. Change `version` whenever the function's meaning changes.
    pub fn call(function: &str, version: &str, output: usize, arguments: &[Self]) -> Self {
        let names = [function, version].map(|text| Self::literal(text, "STRING"));
        let inputs = names.into_iter().chain([Self::literal(output, "INT64")]);
        Self::instruction("fcall", inputs.chain(arguments.iter().cloned()))
    }

    /// The leaf that stands for a loop body's input of this number.
    pub fn loop_input(number: usize) -> Self {
        Self::new(Kind::Creation, format!("IN#{number}"), Vec::new(), None)
    }

    /// One pass through `body`, whose leaves are [`Self::loop_input`]s. All passes share the body.
    pub fn dedup(body: &Self, inputs: impl IntoIterator<Item = Self>) -> Self {
        let opcode = format!("dedup_{}", body.digest());
        Self::new(Kind::Dedup, opcode, inputs.into_iter().collect(), Some(body.clone()))
    }

    /// An equal item without the DAG below it.
    pub fn opaque(&self) -> Self {
        Self::creation(OPAQUE, &[&self.digest(), &self.height()])
    }

    /// Its kind.
    pub fn kind(&self) -> Kind {
        self.0.kind
    }

    /// The operation, which is empty for a literal.
    pub fn opcode(&self) -> &str {
        match self.kind() {
            Kind::Literal => "",
            Kind::Creation => self.0.text.split('°').nth(1).unwrap_or(&self.0.text),
            _ => &self.0.text,
        }
    }

    /// The data of a literal or creation, or else the opcode, as a log has it.
    pub fn text(&self) -> &str {
        &self.0.text
    }

    /// Its inputs, in order.
    pub fn inputs(&self) -> &[Self] {
        &self.0.inputs
    }

    /// The body that [`Self::dedup`] was given. A log does not hold it.
    pub fn body(&self) -> Option<&Self> {
        self.0.body.as_ref()
    }

    /// Its key.
    pub fn digest(&self) -> Digest {
        self.0.digest
    }

    /// 1 for a leaf, and else 1 more than its highest input.
    pub fn height(&self) -> u64 {
        self.0.height
    }
}

impl PartialEq for Item {
    fn eq(&self, other: &Self) -> bool {
        self.digest() == other.digest()
    }
}

impl Eq for Item {}

impl fmt::Debug for Item {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Item({:?}, {})", self.text(), self.digest())
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let mut orphans = std::mem::take(&mut self.inputs);
        while let Some(item) = orphans.pop() {
            if let Some(mut node) = Arc::into_inner(item.0) {
                orphans.append(&mut node.inputs);
            }
        }
    }
}
