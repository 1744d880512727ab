//! How to open a limiter, and the state that follows from it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tickgate_core::{Atomic, Kind, Limit, SEATS};

use crate::shared::{Directories, Group, Owner, Seat};
use crate::storage::{Shape, Storage};
use crate::table::Table;
use crate::{Error, Form, ManualClock, Policy, Scope};

/// With this many marks, a window that is resized past them frees budget 0.1% of a period late.
const LEAST_MARKS: usize = 1024;

/// Whether a limiter's `ip` and `account` limits are shared with other limiters on the machine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sharing {
    /// Shared if the policy has a name and the limiter is thread-safe and on the machine's clock.
    /// State is kept in `TICKGATE_DIR` if that is set.
    #[default]
    Automatic,
    /// The same, but a limiter that cannot be shared is an error.
    Required,
    /// Not shared, except with the children of a fork.
    Private,
    /// Shared with the limiters that use this directory, which holds all of their state.
    Directory(PathBuf),
}

/// How to open a [`Limiter`](crate::Limiter).
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Whose `account` limits to share. There is no default: a shared limiter without one cannot
    /// look up a route that charges them.
    pub account: Option<String>,
    /// Whose `ip` limits to share; `None` is `"default"`. Give each outgoing address its own.
    pub ip: Option<String>,
    /// Whether and where to share.
    pub shared: Sharing,
    /// Replaces the machine's time.
    pub clock: Option<ManualClock>,
    /// Overrides every limit's guard.
    pub guard: Option<Duration>,
    /// Makes the jitter of backoff repeatable, as it already is on a manual clock.
    pub seed: Option<u64>,
}

impl Options {
    /// Sets [`account`](field@Self::account).
    #[must_use]
    pub fn account(self, label: impl Into<String>) -> Self {
        Self { account: Some(label.into()), ..self }
    }

    /// Sets [`ip`](field@Self::ip).
    #[must_use]
    pub fn ip(self, label: impl Into<String>) -> Self {
        Self { ip: Some(label.into()), ..self }
    }

    /// Sets [`Sharing::Private`].
    #[must_use]
    pub fn private(self) -> Self {
        Self { shared: Sharing::Private, ..self }
    }

    /// Sets [`Sharing::Directory`].
    #[must_use]
    pub fn directory(self, directory: impl Into<PathBuf>) -> Self {
        Self { shared: Sharing::Directory(directory.into()), ..self }
    }

    /// Sets [`clock`](field@Self::clock).
    #[must_use]
    pub fn clock(self, clock: &ManualClock) -> Self {
        Self { clock: Some(clock.clone()), ..self }
    }

    /// Sets [`guard`](field@Self::guard).
    #[must_use]
    pub fn guard(self, guard: Duration) -> Self {
        Self { guard: Some(guard), ..self }
    }

    /// Sets [`seed`](field@Self::seed).
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }
}

/// Where a limiter's tables live.
pub(super) enum Home {
    /// On a manual clock or with a single owner: a fork gets a copy.
    Process,
    /// Shared with forks. Plain caps need a seat, to free the slots of those that die.
    Forks(Option<Arc<Seat>>),
    /// A group for each scope that the policy uses and that has a label.
    Machine(Vec<(Scope, Arc<Group>)>),
}

fn is_plain_cap(limit: Limit) -> bool {
    limit.kind == Kind::Cap { expires: None }
}

impl Home {
    /// Also settles `options.shared`, so that the same options lead here again from any process.
    pub fn new<M: Form>(policy: &Policy, options: &mut Options) -> Result<Self, Error> {
        let obstacle = match (policy.name(), &options.clock) {
            _ if !M::IS_ATOMIC => Some("a single-owner limiter uses no atomic instructions"),
            (_, Some(_)) => Some("a manual clock's time means nothing to other processes"),
            (None, None) => Some("the policy has no `name`, by which to find its budget"),
            _ => None,
        };
        let scopes = || (0..policy.limits().count()).map(|limit| policy.def(limit).scope);
        let directory = match (&options.shared, obstacle) {
            (Sharing::Directory(_) | Sharing::Required, Some(obstacle)) => {
                return Err(Error::CannotShare(obstacle));
            }
            (Sharing::Directory(directory), None) => Some(directory.as_path()),
            (Sharing::Automatic | Sharing::Required, None) => None,
            _ => {
                options.shared = Sharing::Private;
                if !(M::IS_ATOMIC && options.clock.is_none() && Atomic::is_lock_free()) {
                    return Ok(Self::Process);
                }
                let mut limits = policy.limits().zip(scopes());
                let needs_seat =
                    limits.any(|(it, scope)| is_plain_cap(it) && scope != Scope::Connection);
                return needs_seat
                    .then(Seat::among_forks)
                    .transpose()
                    .map(Self::Forks)
                    .map_err(Error::Memory);
            }
        };
        if !Atomic::is_lock_free() {
            return Err(Error::CannotShare("this processor has no 128-bit atomic swap"));
        }
        if directory.is_some_and(|given| given.to_string_lossy().contains("://")) {
            return Err(Error::CannotShare("state is kept in a directory, not at a URL"));
        }
        let directories = Directories::new(directory)?;
        options.shared =
            directories.chosen().map_or(Sharing::Automatic, |it| Sharing::Directory(it.into()));
        let ip = options.ip.as_deref().unwrap_or("default");
        let labels = [(Scope::Ip, Some(ip)), (Scope::Account, options.account.as_deref())];
        let groups = labels.into_iter().filter_map(|(scope, label)| {
            let owner = Owner { policy: policy.name()?.into(), scope, label: label?.into() };
            let open = || Ok((scope, Group::open(&directories, &owner)?));
            scopes().any(|used| used == scope).then(open)
        });
        groups.collect::<Result<_, Error>>().map(Self::Machine)
    }

    pub fn group(&self, scope: Scope) -> Option<&Group> {
        let Self::Machine(groups) = self else { return None };
        groups.iter().find(|(has, _)| *has == scope).map(|(_, group)| &**group)
    }

    /// Whether limits of `scope` have no budget here, for want of an account.
    pub fn lacks(&self, scope: Scope) -> bool {
        scope == Scope::Account && matches!(self, Self::Machine(_)) && self.group(scope).is_none()
    }

    /// The table for `limit`, which is at `position` in `policy`.
    pub fn table<M: Form>(
        &self,
        policy: &Policy,
        position: usize,
        limit: Limit,
    ) -> Result<Table<M>, Error> {
        let def = policy.def(position);
        // Room to grow: to any tier, and where there is only one ring, to any size.
        let marks = Limit { size: policy.size_range(position).1, ..limit }.marks();
        let marks = if marks == 0 || def.needs_key() { marks } else { marks.max(LEAST_MARKS) };
        let shared =
            Shape { keys: def.keys, marks: if is_plain_cap(limit) { SEATS } else { marks } };
        match (self, self.group(def.scope)) {
            (_, Some(group)) => Table::view_of(group.table(limit, shared)?, limit),
            (Self::Forks(seat), _) if def.scope != Scope::Connection => {
                let storage = Storage::anonymous(shared, true).map_err(Error::Memory)?;
                Table::new(limit, storage, seat.clone())
            }
            _ => Table::private(limit, Shape { marks, ..shared }),
        }
    }
}
