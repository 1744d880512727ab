use std::mem::MaybeUninit;
use std::time::Duration;

use tickgate::{Local, Refusal, Route};

use crate::args::{nanos, output, required, tickgate_name, tickgate_text};
use crate::form::{Either, either};
use crate::limiter::tickgate_limiter;
use crate::permit::tickgate_permit;
use crate::status::{Failure, guarded, tickgate_status};

/// A kind of request, with its cost on each limit. Look it up once and use it many times.
///
/// `n` is the number of items in a request, such as the orders in a batch. Admission takes no lock
/// and allocates nothing. Each `_at` function takes a timestamp that the caller already has from
/// the limiter's clock, and so saves reading it.
pub struct tickgate_route(pub Either<Route, Route<Local>>);

/// Whether and when a request fits.
#[repr(C)]
pub struct tickgate_verdict {
    /// The limit that holds the request back; empty if none does.
    limit: tickgate_name,
    /// The exact wait, while nothing else happens, or `TICKGATE_FOREVER`.
    wait: u64,
}

/// Creates the route called `name`. `key` picks the instrument or connection, and is optional
/// unless one of the route's limits is keyed.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_limiter_route(
    limiter: Option<&tickgate_limiter>,
    name: tickgate_text,
    key: tickgate_text,
    out: Option<&mut MaybeUninit<Box<tickgate_route>>>,
) -> tickgate_status {
    create(out, || {
        let (name, key) = (name.required("name")?, key.optional("key")?);
        Ok(either!(&required(limiter, "limiter")?.0, limiter => same limiter.route(name, key)?))
    })
}

/// Creates the route of an HTTP request, from its method and its URL or path.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_limiter_route_for(
    limiter: Option<&tickgate_limiter>,
    method: tickgate_text,
    url: tickgate_text,
    key: tickgate_text,
    out: Option<&mut MaybeUninit<Box<tickgate_route>>>,
) -> tickgate_status {
    create(out, || {
        let (method, url) = (method.required("method")?, url.required("url")?);
        let (limiter, key) = (required(limiter, "limiter")?, key.optional("key")?);
        Ok(either!(&limiter.0, limiter => same limiter.route_for(method, url, key)?))
    })
}

/// Creates a copy of `route` that may spend reserves, or may not, whatever the policy says.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_route_urgent(
    route: Option<&tickgate_route>,
    urgent: bool,
    out: Option<&mut MaybeUninit<Box<tickgate_route>>>,
) -> tickgate_status {
    create(out, || Ok(either!(&required(route, "route")?.0, r => same r.clone().urgent(urgent))))
}

/// Creates a route on a sliding window of its own: at most `size` in any `period`.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_rate(
    size: u32,
    period: u64,
    out: Option<&mut MaybeUninit<Box<tickgate_route>>>,
) -> tickgate_status {
    create(out, || Ok(Either::Atomic(tickgate::rate(size, Duration::from_nanos(period))?)))
}

fn create(
    out: Option<&mut MaybeUninit<Box<tickgate_route>>>,
    find: impl FnOnce() -> Result<Either<Route, Route<Local>>, Failure>,
) -> tickgate_status {
    guarded(|| output(out, || Ok(Box::new(tickgate_route(find()?)))))
}

/// Frees a route. Its permits must not be used afterwards.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_route_free(route: Option<Box<tickgate_route>>) {
    drop(route);
}

/// Admits the request if it fits: the fastest form, with no receipt and no reason. Any error is
/// false.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_route_allow(route: Option<&tickgate_route>, n: u32) -> bool {
    route.is_some_and(|route| either!(&route.0, route => route.allow(n)))
}

/// `tickgate_route_allow` at the caller's time.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_route_allow_at(
    route: Option<&tickgate_route>,
    n: u32,
    now: u64,
) -> bool {
    route.is_some_and(|route| either!(&route.0, route => route.allow_at(n, now)))
}

/// Admits the request if it fits, and writes its permit; otherwise leaves `out` empty and answers
/// `TICKGATE_LATER` or `TICKGATE_NEVER_FITS`.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_route_try_acquire(
    route: Option<&'static tickgate_route>,
    n: u32,
    out: Option<&mut MaybeUninit<tickgate_permit>>,
) -> tickgate_status {
    tickgate_permit::issue(out, || {
        Ok(either!(&required(route, "route")?.0, route => same route.try_acquire(n)?))
    })
}

/// `tickgate_route_try_acquire` at the caller's time.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_route_try_acquire_at(
    route: Option<&'static tickgate_route>,
    n: u32,
    now: u64,
    out: Option<&mut MaybeUninit<tickgate_permit>>,
) -> tickgate_status {
    tickgate_permit::issue(out, || {
        Ok(either!(&required(route, "route")?.0, route => same route.try_acquire_at(n, now)?))
    })
}

/// Blocks until the request is admitted, in turn with the others that wait in this process. It
/// answers `TICKGATE_LATER` at once if `timeout`, which may be `TICKGATE_FOREVER`, cannot be met; on
/// a full cap it waits, since a release may come. On a manual clock it moves the clock on instead.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_route_acquire(
    route: Option<&'static tickgate_route>,
    n: u32,
    timeout: u64,
    out: Option<&mut MaybeUninit<tickgate_permit>>,
) -> tickgate_status {
    let timeout = Some(Duration::from_nanos(timeout));
    tickgate_permit::issue(out, || {
        Ok(either!(&required(route, "route")?.0, route => same route.acquire(n, timeout)?))
    })
}

/// Answers as `tickgate_route_try_acquire` would, and charges nothing. `out` is optional, and is
/// written with each of the three answers.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_route_check(
    route: Option<&tickgate_route>,
    n: u32,
    out: Option<&mut MaybeUninit<tickgate_verdict>>,
) -> tickgate_status {
    guarded(|| verdict(either!(&required(route, "route")?.0, route => route.check(n)), out))
}

/// `tickgate_route_check` at the caller's time.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_route_check_at(
    route: Option<&tickgate_route>,
    n: u32,
    now: u64,
    out: Option<&mut MaybeUninit<tickgate_verdict>>,
) -> tickgate_status {
    guarded(|| verdict(either!(&required(route, "route")?.0, route => route.check_at(n, now)), out))
}

fn verdict(
    answer: Result<(), Refusal>,
    out: Option<&mut MaybeUninit<tickgate_verdict>>,
) -> Result<(), Failure> {
    let (limit, wait) = match answer {
        Ok(()) => ("", Some(Duration::ZERO)),
        Err(Refusal::Later { limit, wait }) => (limit, wait),
        Err(Refusal::NeverFits { limit, .. }) => (limit, None),
    };
    if let Some(out) = out {
        out.write(tickgate_verdict { limit: limit.into(), wait: nanos(wait) });
    }
    Ok(answer?)
}
