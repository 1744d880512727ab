use std::ffi::c_char;
use std::mem::MaybeUninit;

use tickgate::Outcome;

use crate::args::{nanos, required, slice, tickgate_name};
use crate::form::either;
use crate::permit::{Held, tickgate_permit};
use crate::status::{Failure, guarded, tickgate_status};

/// One header line. Neither part needs to end in NUL, so a parser's slices will do as they are.
#[repr(C)]
pub struct tickgate_header {
    /// In any letter case.
    name: *const c_char,
    /// The bytes in `name`.
    name_length: usize,
    /// Optional if it is empty.
    value: *const c_char,
    /// The bytes in `value`.
    value_length: usize,
}

/// What a reply meant.
#[repr(C)]
pub struct tickgate_outcome {
    /// Whether the venue turned the request away for now, so that it may be sent again.
    refused: bool,
    /// The policy's word for why; empty if it did not.
    reason: tickgate_name,
    /// How long to wait before sending it again.
    retry_after: u64,
}

/// Does all that an HTTP reply calls for: refunds, reports and pauses. Values that are missing,
/// malformed or absurd are ignored, and a repeat changes nothing. `headers` and `body` are optional
/// if they are empty; `out` is optional. An empty permit is an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickgate_permit_settle(
    permit: Option<&mut tickgate_permit>,
    status: u16,
    headers: *const tickgate_header,
    header_count: usize,
    body: *const c_char,
    body_length: usize,
    out: Option<&mut MaybeUninit<tickgate_outcome>>,
) -> tickgate_status {
    settle(permit, out, |held| {
        // SAFETY: the caller gives each pointer with its length.
        let bytes =
            |start: *const c_char, length, name| unsafe { slice(start.cast(), length, name) };
        // SAFETY: likewise.
        let lines = unsafe { slice(headers, header_count, "headers")? }.iter().filter_map(|line| {
            let name: &[u8] = bytes(line.name, line.name_length, "name").ok()?;
            Some((name, bytes(line.value, line.value_length, "value").ok()?))
        });
        let body = bytes(body, body_length, "body")?;
        Ok(either!(held, permit => permit.settle(status, lines, body)))
    })
}

/// `tickgate_permit_settle` for the reply to a WebSocket message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickgate_permit_settle_message(
    permit: Option<&mut tickgate_permit>,
    body: *const c_char,
    body_length: usize,
    out: Option<&mut MaybeUninit<tickgate_outcome>>,
) -> tickgate_status {
    settle(permit, out, |held| {
        // SAFETY: the caller gives the pointer with its length.
        let body: &[u8] = unsafe { slice(body.cast(), body_length, "body")? };
        Ok(either!(held, permit => permit.settle_message(body)))
    })
}

fn settle(
    permit: Option<&mut tickgate_permit>,
    out: Option<&mut MaybeUninit<tickgate_outcome>>,
    settle: impl FnOnce(&mut Held) -> Result<Outcome<'static>, Failure>,
) -> tickgate_status {
    guarded(|| {
        let held = required(permit, "permit")?.held();
        let outcome = settle(held.ok_or_else(|| Failure::argument("permit", "is empty"))?)?;
        if let Some(out) = out {
            let (refused, reason) = (outcome.refused, outcome.reason.unwrap_or_default().into());
            out.write(tickgate_outcome {
                refused,
                reason,
                retry_after: nanos(Some(outcome.retry_after)),
            });
        }
        Ok(())
    })
}
