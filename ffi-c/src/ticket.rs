use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use tickgate::Local;
use tickgate::waiting::{Ticket, Turn};

use crate::args::{nanos, output, required};
use crate::form::{Either, either};
use crate::permit::tickgate_permit;
use crate::route::tickgate_route;
use crate::status::{Failure, guarded, tickgate_status};

/// A place in the queue, for waiting from an event loop. It must be freed before its route.
pub struct tickgate_ticket(Either<Ticket<'static>, Ticket<'static, Local>>, Waker);

struct Callback(extern "C" fn(*mut c_void), usize);

impl Wake for Callback {
    fn wake(self: Arc<Self>) {
        (self.0)(std::ptr::with_exposed_provenance_mut(self.1));
    }
}

/// Creates a ticket for a request of `n` items. `wake(context)` says that it is time to poll again.
/// Any thread may call it, even just after the ticket is freed, so it should only signal the loop.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_route_ticket(
    route: Option<&'static tickgate_route>,
    n: u32,
    timeout: u64,
    wake: Option<extern "C" fn(context: *mut c_void)>,
    context: *mut c_void,
    out: Option<&mut MaybeUninit<Box<tickgate_ticket>>>,
) -> tickgate_status {
    let create = || {
        let waker = Arc::new(Callback(required(wake, "wake")?, context.expose_provenance())).into();
        let timeout = Some(Duration::from_nanos(timeout));
        let ticket = either!(&required(route, "route")?.0, it => same Ticket::new(it, n, timeout));
        Ok(Box::new(tickgate_ticket(ticket, waker)))
    };
    guarded(|| output(out, create))
}

/// Answers as `tickgate_route_acquire` does, or else `TICKGATE_WAITING`: then poll again when woken,
/// and at the latest after `sleep`, which may be `TICKGATE_FOREVER`.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_ticket_poll(
    ticket: Option<&mut tickgate_ticket>,
    sleep: Option<&mut MaybeUninit<u64>>,
    out: Option<&mut MaybeUninit<tickgate_permit>>,
) -> tickgate_status {
    tickgate_permit::issue(out, || {
        let (tickgate_ticket(ticket, waker), sleep) =
            (required(ticket, "ticket")?, required(sleep, "sleep")?);
        Ok(either!(ticket, ticket => same match ticket.poll(waker) {
            Turn::Admitted(permit) => permit,
            Turn::Refused(refusal) => return Err(refusal.into()),
            Turn::Waiting { sleep: longest, .. } => {
                sleep.write(nanos(longest));
                return Err(Failure::WAITING);
            }
        }))
    })
}

/// Frees a ticket, which gives its place up at no cost.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_ticket_free(ticket: Option<Box<tickgate_ticket>>) {
    drop(ticket);
}
