//! One host's copy of the other hosts' rows, timed by its own clock.

use std::collections::{BTreeMap, HashMap};

use super::row::{Claim, Row, State, millis};
use super::server::{Order, Page};
use super::{LEASE, QUIET};

/// Times are the host's own, in milliseconds. A row's is signed, since it may be from before boot.
#[derive(Default)]
pub(super) struct Ledger {
    pub others: BTreeMap<String, Other>,
    /// Nothing is leased before this time.
    pub quiet_until: u64,
    pub server_time: u64,
    epoch: String,
    read_at: Option<u64>,
    /// The rows that the server has lost.
    lost: Vec<String>,
}

pub(super) struct Other {
    pub row: Row,
    /// Its slots that other hosts have released, by limit.
    pub freed: HashMap<String, u32>,
    version: u64,
    /// The latest that it can have been written.
    written: i64,
}

impl Other {
    pub fn age(&self, now: u64) -> u64 {
        (now as i64 - self.written).max(0) as u64
    }

    pub fn is_live(&self, now: u64) -> bool {
        self.row.state == State::Running && self.age(now) < millis(LEASE)
    }

    /// What it may be using of `limit`. A live host lowers its own claim when it hears of a
    /// release.
    pub fn held(&self, limit: &str, claim: &Claim, now: u64) -> u32 {
        let freed = self.freed.get(limit).filter(|_| !self.is_live(now));
        let unfreed = claim.room.saturating_sub(freed.copied().unwrap_or(0));
        claim.held(self.row.state, self.age(now)).min(unfreed)
    }

    pub fn forgetting(&self, id: &str) -> (String, u64, Vec<String>) {
        (id.into(), self.version, self.freed.keys().cloned().collect())
    }
}

impl Ledger {
    /// Takes in a page that was asked for at `sent` and came at `now`.
    pub fn read(&mut self, mut page: Page, own: &str, sent: u64, now: u64) -> Result<(), String> {
        let is_new_epoch = page.epoch != self.epoch;
        let by_server = |time: u64| now as i64 - page.now.saturating_sub(time) as i64;
        // What is new since the last page is no older than that, whatever the server's clock says.
        let since = self.read_at.map_or(i64::MIN, |time| time as i64);
        let mut others = BTreeMap::new();
        page.rows.remove(own);
        for (id, (version, time, json)) in page.rows {
            let freed = page.freed.remove(&id).unwrap_or_default();
            let other = match self.others.get(&id) {
                Some(known) if known.version >= version => {
                    if known.version > version {
                        continue; // The server has gone back to an older copy.
                    }
                    Other { freed, row: known.row.clone(), ..*known }
                }
                _ => {
                    let row: Row = serde_json::from_str(&json)
                        .map_err(|cause| format!("the row of host {id:?} is damaged: {cause}"))?;
                    let is_copy = is_new_epoch || row.state != State::Running;
                    let written = by_server(time).max(if is_copy { i64::MIN } else { since });
                    Other { row, freed, version, written }
                }
            };
            others.insert(id, other);
        }
        if is_new_epoch {
            let began = page.epoch.rsplit(' ').next().and_then(|time| time.parse().ok());
            let began = by_server(began.unwrap_or(page.now)).max(since);
            self.quiet_until = (began + millis(QUIET) as i64).max(0) as u64;
            self.lost = self.others.keys().cloned().collect();
        }
        self.lost.retain(|id| !others.contains_key(id));
        for id in &self.lost {
            let Some(mut lost) = self.others.remove(id) else { continue };
            // It may have claimed more after this copy was made, until the server lost it.
            if self.read_at.is_some_and(|time| lost.is_live(time)) {
                (lost.row.state, lost.written) = (State::Restored, now as i64);
                lost.version += 1;
            }
            others.insert(id.clone(), lost);
        }
        (self.others, self.epoch, self.server_time) = (others, page.epoch, page.now);
        self.read_at = Some(sent);
        Ok(())
    }

    /// Puts back the rows that the server has lost, and removes those that have run out.
    pub fn upkeep(&self, now: u64) -> Order {
        let mut order = Order::default();
        for (id, other) in &self.others {
            let (age, Row { state, claims, .. }) = (other.age(now), &other.row);
            let is_in_doubt =
                *state == State::Restored && age < millis(LEASE + super::LONGEST_DOUBT);
            if !other.is_live(now)
                && !is_in_doubt
                && !claims.values().any(|it| it.matters(*state, age))
            {
                order.forget.push(other.forgetting(id));
            } else if self.lost.contains(id) {
                let json = serde_json::json!(other.row).to_string();
                order.write.push((id.clone(), other.version, age, json));
            }
        }
        order
    }
}
