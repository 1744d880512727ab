//! What a host publishes. Amounts are in the limit's parts, and times in milliseconds.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tickgate_core::Resizing;

use super::LEASE;

/// Nanoseconds in a millisecond.
pub(super) const MS: u64 = 1_000_000;

pub(super) fn millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(MS.into()) as u64
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) struct Row {
    pub host: String,
    pub pid: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub state: State,
    /// By the limit's name, with `/parts` if it has fractions, and `#hash` for a key.
    pub claims: BTreeMap<String, Claim>,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub(super) enum State {
    #[default]
    Running,
    /// It has given its leases back.
    Left,
    /// The server lost this row, and another host has put back its last copy.
    Restored,
}

#[derive(Clone, Default, Deserialize, Serialize, PartialEq)]
#[serde(default)]
pub(super) struct Claim {
    /// The most that it uses, or may come to use without publishing again.
    pub room: u32,
    /// How long after its lease all of that has come free.
    pub lasts: u64,
    pub size: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub used: u32,
    /// The most that it has lately had in use.
    #[serde(skip_serializing_if = "is_default")]
    pub peak: u32,
    /// What its demand adds to `used`: see [`Demand`](tickgate_core::Demand).
    #[serde(skip_serializing_if = "is_default")]
    pub need: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub firm: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub wish: u32,
    /// When it last admitted a request, by the server's clock.
    #[serde(skip_serializing_if = "is_default")]
    pub served: u64,
    /// The venue's count for all hosts.
    #[serde(skip_serializing_if = "is_default")]
    pub reported: u32,
    /// From a host that has left: parts of `room`, and when they come free.
    #[serde(skip_serializing_if = "is_default")]
    pub holds: Vec<(u32, u64)>,
    /// A pause, and what is left of it. None left lifts any other.
    #[serde(skip_serializing_if = "is_default")]
    pub pause: Option<Notice<u64>>,
    #[serde(skip_serializing_if = "is_default")]
    pub resize: Option<Resize>,
}

/// A change that the other hosts follow once, and a number that tells it from the host's others.
#[derive(Clone, Copy, Deserialize, Serialize, PartialEq)]
pub(super) struct Notice<T>(pub u64, pub T);

pub(super) type Resize = Notice<[Option<u32>; 3]>;

impl Resize {
    pub fn of(number: u64, Resizing { chosen, reported, reserve }: Resizing) -> Self {
        Self(number, [chosen, reported, reserve])
    }
}

impl Claim {
    /// What may still be in use, `age` after the row was written.
    pub fn held(&self, state: State, age: u64) -> u32 {
        let lease = if state == State::Left { 0 } else { millis(LEASE) };
        let freed = self.holds.iter().filter(|hold| hold.1 <= age).map(|hold| hold.0);
        match age < self.lasts.saturating_add(lease) {
            true => freed.fold(self.room, u32::saturating_sub),
            false => 0,
        }
    }

    /// Whether it says anything, `age` after the row was written.
    pub fn matters(&self, state: State, age: u64) -> bool {
        self.held(state, age) > 0 || self.pause.is_some_and(|Notice(_, left)| left > age)
    }
}
