//! What an HTTP client integration needs to know about a route.

use std::time::Duration;

use serde_json::Value;

use crate::policy::{Condition, Field, Transport};
use crate::reply::{MAX_JSON_BYTES, SEARCHED_BYTES};
use crate::{Error, Form, Route};

/// How a route's requests are signed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signature<'r> {
    /// The longest that a signed request may wait and still arrive in time.
    pub longest_wait: Duration,
    /// The header that only signed requests have, if there is one.
    pub header: Option<&'r str>,
}

impl<M: Form> Route<M> {
    /// Whether the number of items in a request depends on its body.
    pub fn counts_items(&self) -> bool {
        self.def().items.is_some()
    }

    /// The number of items in a request with this body: the length of the list, or the number, that
    /// the policy points to. It is 1 where the policy points to nothing.
    pub fn items(&self, body: &[u8]) -> Result<u32, Error> {
        let Some(pointer) = &self.def().items else { return Ok(1) };
        let count = serde_json::from_slice(body).ok().and_then(|json: Value| {
            match json.pointer(pointer)? {
                Value::Array(items) => items.len().try_into().ok(),
                other => other.as_u64()?.try_into().ok(),
            }
        });
        count.ok_or_else(|| Error::NoItems { route: self.name().into(), pointer: pointer.clone() })
    }

    /// How its requests are signed, if they can be.
    pub fn signature(&self) -> Option<Signature<'_>> {
        let def = self.limiter().policy().signature();
        let for_the_journey = (def.lasts / 2).min(Duration::from_secs(1));
        let is_signed = def.routes.as_ref().is_none_or(|routes| routes.contains(&self.position));
        is_signed.then(|| Signature {
            longest_wait: def.lasts - for_the_journey,
            header: def.header.as_deref(),
        })
    }

    /// The longest body that settling a reply with this status has a use for.
    pub fn useful_body(&self, status: u16) -> usize {
        let replies = self.limiter().policy().replies();
        let rules =
            replies.rules.iter().filter(|rule| rule.source.covers(Transport::Http, self.position));
        // Conditions come cheapest first, so the first that reads the body is what decides.
        let by_rules = rules.filter_map(|rule| {
            let of_wait = rule.wait.iter().any(|wait| matches!(wait.field, Field::Json(_)));
            let needs = rule.conditions.iter().find_map(|condition| match condition {
                Condition::Status(ranges) => {
                    (!ranges.iter().any(|it| it.contains(&status))).then_some(0)
                }
                Condition::Header(..) => None,
                Condition::Contains(_) => Some(SEARCHED_BYTES),
                Condition::Json(..) => Some(MAX_JSON_BYTES),
            });
            needs.or(of_wait.then_some(MAX_JSON_BYTES))
        });
        let mut reports =
            replies.reports.iter().filter(|it| it.source.covers(Transport::Http, self.position));
        let by_reports =
            reports.any(|report| report.fields().any(|field| matches!(field, Field::Json(_))));
        by_rules.chain(by_reports.then_some(MAX_JSON_BYTES)).max().unwrap_or(0)
    }
}
