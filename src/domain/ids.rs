//! Names for runs' parts. Each derives from the input, so a replay arrives at the same ones.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A position in a journal. It only ever rises.
pub type Seq = u64;

/// An agent within a run: its step, the hash of its input, and which of equal inputs it has. A
/// child has its parent's, a dot and its own name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct AgentId(Arc<str>);

impl AgentId {
    pub fn new(step: usize, input_hash: &str, occurrence: u64) -> Self {
        format!("{step}-{input_hash}-{occurrence}").as_str().into()
    }

    pub fn step(&self) -> Option<usize> {
        self.0.split_once('-')?.0.parse().ok()
    }

    /// The input hash and the occurrence of an item's id.
    pub fn input(&self) -> Option<(&str, u64)> {
        let (hash, occurrence) = self.0.split_once('-')?.1.split_once('-')?;
        Some((hash, occurrence.parse().ok()?))
    }

    pub fn child(&self, name: ChildName) -> Self {
        format!("{self}.{name}").as_str().into()
    }

    pub fn parent(&self) -> Option<&str> {
        Some(self.0.rsplit_once('.')?.0)
    }

    /// The span in which its descendants' ids sort.
    pub fn descendants(&self) -> std::ops::Range<Self> {
        format!("{self}.").as_str().into()..format!("{self}/").as_str().into()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for AgentId {
    fn from(id: &str) -> Self {
        Self(id.into())
    }
}

impl fmt::Display for AgentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What a parent calls a child: `a1`, `a2` and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ChildName(pub u32);

impl ChildName {
    pub fn parse(name: &str) -> Option<Self> {
        name.trim().strip_prefix('a')?.parse().ok().map(Self)
    }

    /// Where it stands among its parent's children, from 0.
    pub fn place(self) -> usize {
        self.0.wrapping_sub(1) as usize
    }
}

impl fmt::Display for ChildName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a{}", self.0)
    }
}

/// One unit of a step's work, and the agent that does it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Item {
    pub step: usize,
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub scope: u64,
    /// Where its row stands in the input, and so in the output.
    pub index: u64,
    pub agent: AgentId,
}

/// One attempt at a model call, with the tools it leads to. Counted per agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TurnId(pub u32);

/// A hash of some parts, in order. Where one part ends matters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a str>) -> Self {
        Self::default().then(parts)
    }

    pub fn then<'a>(self, parts: impl IntoIterator<Item = &'a str>) -> Self {
        let mut hasher = blake3::Hasher::new();
        for part in parts {
            // No UTF-8 text holds this byte.
            hasher.update(part.as_bytes()).update(&[0xff]);
        }
        Self(hasher.update(&self.0).finalize().into())
    }

    /// 80 bits, which keeps even a billion inputs apart.
    pub fn to_hex(self) -> String {
        blake3::Hash::from(self.0).to_hex()[..20].to_owned()
    }

    pub fn to_u64(self) -> u64 {
        u64::from_le_bytes(std::array::from_fn(|at| self.0[at]))
    }
}
