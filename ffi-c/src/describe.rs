//! What policies and routes say about themselves.

use std::mem::MaybeUninit;

use tickgate::Policy;

use crate::args::{fill, nanos, output, required, tickgate_name, tickgate_text};
use crate::form::either;
use crate::policy::tickgate_policy;
use crate::route::tickgate_route;
use crate::status::{guarded, tickgate_status};

/// A policy's names and text. What it lacks is empty.
#[repr(C)]
pub struct tickgate_policy_info {
    /// Its name.
    name: tickgate_name,
    /// The tier in force.
    tier: tickgate_name,
    /// The policy as a file would have it.
    text: tickgate_name,
}

/// A route's name and traits.
#[repr(C)]
pub struct tickgate_route_info {
    /// Its name in the policy.
    name: tickgate_name,
    /// Whether it may spend reserves.
    is_urgent: bool,
    /// The longest that a signed request may wait, or `TICKGATE_FOREVER` if none is signed.
    longest_signed_wait: u64,
    /// The header that only signed requests have; empty if there is none.
    signature_header: tickgate_name,
}

/// What a request costs on one limit.
#[repr(C)]
pub struct tickgate_cost {
    /// The limit's name.
    limit: tickgate_name,
    /// The cost.
    units: f64,
}

/// Lists the presets.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickgate_venues(
    rows: *mut tickgate_name,
    capacity: usize,
    out: Option<&mut MaybeUninit<usize>>,
) -> tickgate_status {
    // SAFETY: the caller gives the pointer with its capacity.
    guarded(|| unsafe { fill(rows, capacity, out, Policy::venues()) })
}

/// Describes a policy.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_policy_describe(
    policy: Option<&tickgate_policy>,
    out: Option<&mut MaybeUninit<tickgate_policy_info>>,
) -> tickgate_status {
    let describe = || {
        let policy = &required(policy, "policy")?.0;
        let [name, tier] = [policy.name(), policy.tier()].map(|it| it.unwrap_or_default().into());
        Ok(tickgate_policy_info { name, tier, text: policy.text().into() })
    };
    guarded(|| output(out, describe))
}

/// Lists a policy's tiers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickgate_policy_tiers(
    policy: Option<&tickgate_policy>,
    rows: *mut tickgate_name,
    capacity: usize,
    out: Option<&mut MaybeUninit<usize>>,
) -> tickgate_status {
    // SAFETY: the caller gives the pointer with its capacity.
    guarded(|| unsafe { fill(rows, capacity, out, required(policy, "policy")?.0.tiers()) })
}

/// Lists a policy's limits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickgate_policy_limits(
    policy: Option<&tickgate_policy>,
    rows: *mut tickgate_name,
    capacity: usize,
    out: Option<&mut MaybeUninit<usize>>,
) -> tickgate_status {
    let names = || required(policy, "policy").map(|it| it.0.limits().map(|limit| limit.name));
    // SAFETY: the caller gives the pointer with its capacity.
    guarded(|| unsafe { fill(rows, capacity, out, names()?) })
}

/// Lists a policy's routes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickgate_policy_routes(
    policy: Option<&tickgate_policy>,
    rows: *mut tickgate_name,
    capacity: usize,
    out: Option<&mut MaybeUninit<usize>>,
) -> tickgate_status {
    // SAFETY: the caller gives the pointer with its capacity.
    guarded(|| unsafe { fill(rows, capacity, out, required(policy, "policy")?.0.route_names()) })
}

/// Describes a route.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_route_describe(
    route: Option<&tickgate_route>,
    out: Option<&mut MaybeUninit<tickgate_route_info>>,
) -> tickgate_status {
    let describe = || {
        Ok(either!(&required(route, "route")?.0, route => tickgate_route_info {
            name: route.name().into(),
            is_urgent: route.is_urgent(),
            longest_signed_wait: nanos(route.signature().map(|it| it.longest_wait)),
            signature_header: route.signature().and_then(|it| it.header).unwrap_or_default().into(),
        }))
    };
    guarded(|| output(out, describe))
}

/// Lists what a request of `n` items costs on each limit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickgate_route_costs(
    route: Option<&tickgate_route>,
    n: u32,
    rows: *mut tickgate_cost,
    capacity: usize,
    out: Option<&mut MaybeUninit<usize>>,
) -> tickgate_status {
    let row = |(limit, units): (&str, f64)| tickgate_cost { limit: limit.into(), units };
    guarded(|| {
        let costs: Vec<_> =
            either!(&required(route, "route")?.0, it => it.costs(n).map(row).collect());
        // SAFETY: the caller gives the pointer with its capacity.
        unsafe { fill(rows, capacity, out, costs) }
    })
}

/// Whether to read a reply's body in order to settle it, going by its `Content-Length` and
/// `Content-Type`, which are optional.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_route_wants_body(
    route: Option<&tickgate_route>,
    status: u16,
    length: Option<&u64>,
    content_type: tickgate_text,
    out: Option<&mut MaybeUninit<bool>>,
) -> tickgate_status {
    let ask = || {
        let (route, kind) = (required(route, "route")?, content_type.optional("content_type")?);
        Ok(either!(&route.0, it => it.wants_body(status, length.copied(), kind.unwrap_or(""))))
    };
    guarded(|| output(out, ask))
}
