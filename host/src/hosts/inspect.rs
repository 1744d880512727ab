//! Looking at a server's budgets without their policies.

use std::time::Duration;

use super::ledger::{Ledger, Other};
use super::row::{Claim, State};
use super::server::{Order, Server};
use crate::shared::Owner;
use crate::{Error, ServerUrl};

/// The hosts that share one account's limits through a server.
pub struct ServerBudget {
    server: ServerUrl,
    key: String,
    owner: Owner,
    ledger: Ledger,
}

/// One host, as the server last heard of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HostStatus {
    /// The machine's name.
    pub host: String,
    /// The process that renews its leases.
    pub pid: u32,
    /// `"live"`, `"left"` if it gave its leases back, or `"silent"` if they ran out.
    pub state: &'static str,
    /// How long ago it was last heard of.
    pub age: Duration,
    /// What it holds.
    pub leases: Vec<LeaseStatus>,
}

/// One host's part of one limit, or of one key of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LeaseStatus {
    /// The limit's name. That of a key ends in `#` and its hash; one with fractions has `/` and the
    /// parts of a unit that the amounts count.
    pub limit: String,
    /// The size of the whole limit.
    pub size: u32,
    /// The part of it that no other host can use.
    pub leased: u32,
    /// How much of that was in use.
    pub used: u32,
}

impl ServerBudget {
    /// Every budget on the server. Looking changes nothing.
    pub fn all(server: &ServerUrl) -> Result<Vec<Self>, Error> {
        let pages = Server::new(server)?.pages()?.into_iter().map(|page| {
            let owner = serde_json::from_str(&page.owner).map_err(|cause| server.fault(cause))?;
            let (key, mut ledger) = (page.key.clone(), Ledger::default());
            ledger.read(page, "", 0, 0).map_err(|cause| server.fault(cause))?;
            Ok(Self { server: server.clone(), key, owner, ledger })
        });
        pages.collect()
    }

    /// The policy's name.
    pub fn policy(&self) -> &str {
        &self.owner.policy
    }

    /// The account's label.
    pub fn label(&self) -> &str {
        &self.owner.label
    }

    /// The hosts that are live or still hold something.
    pub fn hosts(&self) -> Vec<HostStatus> {
        let status = |other: &Other| {
            let lease = |(limit, claim): (&String, &Claim)| {
                let leased = other.held(limit, claim, 0);
                LeaseStatus {
                    limit: limit.clone(),
                    size: claim.size,
                    leased,
                    used: claim.used.min(leased),
                }
            };
            HostStatus {
                host: other.row.host.clone(),
                pid: other.row.pid,
                state: match other.row.state {
                    State::Left => "left",
                    _ if other.is_live(0) => "live",
                    _ => "silent",
                },
                age: Duration::from_millis(other.age(0)),
                leases: other.row.claims.iter().map(lease).filter(|it| it.leased > 0).collect(),
            }
        };
        let hosts = self.ledger.others.values().map(status);
        hosts.filter(|host| host.state == "live" || !host.leases.is_empty()).collect()
    }

    /// Frees all that is held for hosts that are not live. The venue will still count it.
    pub fn reset(&self) -> Result<(), Error> {
        let departed = self.ledger.others.iter().filter(|(_, other)| !other.is_live(0));
        let forget = departed.map(|(id, other)| other.forgetting(id)).collect();
        let order = Order { forget, ..Order::default() };
        Server::new(&self.server)?.exchange(&self.key, &self.owner, "", &order).map(drop)
    }
}
