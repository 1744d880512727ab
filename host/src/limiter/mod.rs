//! A policy at work: its state, its clock, and the routes that charge it.

mod controls;

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tickgate_core::{Atomic, Limit, Meter};

use crate::connections::{Connection, Connections};
use crate::table::{Form, Table};
use crate::{Clock, Error, ManualClock, Policy, Route, Scope};
pub use controls::{Observation, Snapshot};

/// With this many marks, a window that is resized past them frees budget 0.1% of a period late.
const LEAST_MARKS: usize = 1024;

/// How to open a [`Limiter`].
#[derive(Clone, Debug, Default)]
pub struct Options {
    clock: Option<ManualClock>,
    guard: Option<Duration>,
    seed: Option<u64>,
}

impl Options {
    /// Runs on `clock` and not on the machine's time.
    #[must_use]
    pub fn clock(self, clock: &ManualClock) -> Self {
        Self { clock: Some(clock.clone()), ..self }
    }

    /// Overrides every limit's guard.
    #[must_use]
    pub fn guard(self, guard: Duration) -> Self {
        Self { guard: Some(guard), ..self }
    }

    /// Makes the jitter of backoff repeatable, as it already is on a manual clock.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }
}

/// The budget of one policy. Clones share it.
///
/// It is thread-safe by default. A `Limiter<Local>` runs the same logic without atomic
/// instructions, and stays on the thread that opened it:
///
/// ```
/// use tickgate::{Limiter, Local, Options, Policy};
///
/// let limiter = Limiter::<Local>::open(&Policy::venue("bulk")?, Options::default())?;
/// assert!(limiter.route("POST /api/v1/order", None)?.allow(20));
/// # Ok::<(), tickgate::Error>(())
/// ```
#[derive(Clone)]
pub struct Limiter<M: Form = Atomic>(Arc<Inner<M>>);

struct Inner<M: Form> {
    policy: Policy,
    clock: Clock,
    /// One for each of the policy's limits. That of a limit per connection is only a pattern.
    tables: Vec<Table<M>>,
    connections: Mutex<Connections<M>>,
    /// The next draw for jitter, if that is to be repeatable.
    seeded: Option<AtomicU64>,
}

impl Limiter {
    /// A thread-safe limiter with the default [`Options`].
    pub fn new(policy: &Policy) -> Result<Self, Error> {
        Self::open(policy, Options::default())
    }
}

impl<M: Form> Limiter<M> {
    /// Opens a limiter on `policy`.
    pub fn open(policy: &Policy, options: Options) -> Result<Self, Error> {
        let tables = policy.limits().enumerate().map(|(position, limit)| {
            let def = policy.def(position);
            // Room to grow: to any tier, and where there is only one ring, to any size.
            let marks = Limit { size: policy.size_range(position).1, ..limit }.marks();
            let marks = if marks == 0 || def.needs_key() { marks } else { marks.max(LEAST_MARKS) };
            Table::new(Limit { guard: options.guard.or(limit.guard), ..limit }, def.keys, marks)
        });
        Ok(Self(Arc::new(Inner {
            policy: policy.clone(),
            tables: tables.collect::<Result<_, _>>()?,
            seeded: options.seed.or(options.clock.as_ref().map(|_| 0)).map(AtomicU64::new),
            clock: options.clock.map_or_else(Clock::system, Clock::manual),
            connections: Mutex::new(Connections::new()),
        })))
    }

    /// The policy that it was opened on.
    pub fn policy(&self) -> &Policy {
        &self.0.policy
    }

    /// Its clock, which also takes the venue's clock offset.
    pub fn clock(&self) -> &Clock {
        &self.0.clock
    }

    /// Looks a route up by name. `key` picks the instrument or connection where limits are keyed,
    /// and is ignored elsewhere.
    pub fn route(&self, name: &str, key: Option<&str>) -> Result<Route<M>, Error> {
        self.bind(self.policy().routes().by_name(name)?, key)
    }

    /// Looks a route up by an HTTP request's method and its URL or path.
    pub fn route_for(&self, method: &str, url: &str, key: Option<&str>) -> Result<Route<M>, Error> {
        self.bind(self.policy().routes().by_url(method, url)?, key)
    }

    /// A number that varies jitter.
    pub(crate) fn draw(&self) -> u64 {
        match &self.0.seeded {
            Some(next) => next.fetch_add(1 << 32 | 1, Ordering::Relaxed), // Only a counter.
            None => RandomState::new().hash_one(self.clock().now()),
        }
    }

    /// The meter of a limit that takes no key.
    pub(crate) fn unkeyed(&self, limit: usize) -> Option<Meter<'_, M>> {
        (!self.policy().def(limit).needs_key()).then(|| self.0.tables[limit].meter())
    }

    pub(crate) fn bind(&self, route: usize, key: Option<&str>) -> Result<Route<M>, Error> {
        let def = &self.policy().routes().defs[route];
        let connection = self.connection_for(def.costs.iter().map(|cost| cost.limit), key)?;
        let costs = def.costs.iter().map(|cost| {
            self.meter(cost.limit, key, connection.as_deref()).cost(cost.each, cost.flat)
        });
        let core = tickgate_core::Route::new(costs).expect("the policy was checked");
        // SAFETY: `core` borrows only from the tables of this limiter and of this connection.
        Ok(unsafe { Route::new(core.urgent(def.urgent), route, self.clone(), connection.clone()) })
    }

    /// Checks that there is a key if `limits` need one, and opens its connection if they have one.
    fn connection_for(
        &self,
        mut limits: impl Iterator<Item = usize>,
        key: Option<&str>,
    ) -> Result<Option<Arc<Connection<M>>>, Error> {
        let Some(limit) = limits.find(|&limit| self.policy().def(limit).needs_key()) else {
            return Ok(None);
        };
        let key = self.required(limit, key)?;
        let patterns = self.0.tables.iter().enumerate().filter(|&(at, _)| self.per_connection(at));
        let open = || self.connections().open(key, patterns, self.clock());
        self.per_connection(limit).then(open).transpose()
    }

    /// The meter that a request charges, given what [`connection_for`](Self::connection_for) gave.
    fn meter<'m>(
        &'m self,
        limit: usize,
        key: Option<&str>,
        connection: Option<&'m Connection<M>>,
    ) -> Meter<'m, M> {
        let table = &self.0.tables[limit];
        match (connection.and_then(|connection| connection.meter(limit)), key) {
            (Some(meter), _) => meter,
            (None, Some(key)) if self.policy().def(limit).keys > 0 => table.claim(key),
            (None, _) => table.meter(),
        }
    }

    fn required<'k>(&self, limit: usize, key: Option<&'k str>) -> Result<&'k str, Error> {
        key.ok_or_else(|| Error::MissingKey(self.0.tables[limit].limit().name.into()))
    }

    fn per_connection(&self, limit: usize) -> bool {
        self.policy().def(limit).scope == Scope::Connection
    }

    fn connections(&self) -> MutexGuard<'_, Connections<M>> {
        self.0.connections.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<M: Form> std::fmt::Debug for Limiter<M> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_tuple("Limiter").field(self.policy()).finish()
    }
}

/// A route on a sliding window of its own: at most `size` in any `period`.
///
/// ```
/// let ten_a_second = tickgate::rate(10, std::time::Duration::from_secs(1))?;
/// assert!(ten_a_second.allow(10) && !ten_a_second.allow(1));
/// # Ok::<(), tickgate::Error>(())
/// ```
pub fn rate(size: u32, period: Duration) -> Result<Route, Error> {
    let period = humantime::format_duration(period).to_string();
    let policy = toml::toml! {
        limits.rate = { kind = "sliding-window", size = size, period = period }
        routes.rate.cost.rate = 1
    };
    Limiter::new(&Policy::from_table(policy)?)?.route("rate", None)
}
