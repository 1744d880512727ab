//! A policy file as it is written.

use std::fmt;
use std::time::Duration;

use indexmap::IndexMap;
use serde::de::{self, Deserializer, Unexpected, Visitor};
use serde::{Deserialize, Serialize};

use super::reports::ReportEntry;
use super::requests::SignatureEntry;
use super::rules::{BackoffEntry, RuleEntry};
use super::session::SessionEntry;

pub(super) type Table<T> = IndexMap<String, T>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PolicyFile {
    pub name: Option<String>,
    pub default_tier: Option<String>,
    pub numeric_tier: Option<String>,
    #[serde(default)]
    pub tiers: Table<Table<Count>>,
    #[serde(default)]
    pub limits: Table<LimitEntry>,
    #[serde(default)]
    pub routes: Table<RouteEntry>,
    #[serde(default)]
    pub hosts: Table<Table<RouteEntry>>,
    #[serde(default)]
    pub reports: Vec<ReportEntry>,
    #[serde(default)]
    pub replies: Vec<RuleEntry>,
    #[serde(default)]
    pub backoff: BackoffEntry,
    #[serde(default)]
    pub session: SessionEntry,
    #[serde(default)]
    pub signature: SignatureEntry,
    pub sub_accounts: Option<SubAccountsEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `kind` and `size`")]
pub(super) struct LimitEntry {
    pub kind: KindName,
    pub size: Option<Count>,
    pub size_from: Option<ShareEntry>,
    pub refill: Option<Count>,
    pub period: Option<Span>,
    pub expires: Option<Span>,
    pub guard: Option<Span>,
    #[serde(default)]
    pub reserve: Count,
    #[serde(default)]
    pub scope: Scope,
    pub keyed: Option<bool>,
    pub keys: Option<Count>,
}

#[derive(Clone, Copy, Deserialize, Serialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum KindName {
    SlidingWindow,
    ClockWindow,
    AnchoredWindow,
    TokenBucket,
    Cap,
}

/// Who shares a limit.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    /// Everything sent from one address.
    Ip,
    /// Everything sent for one account.
    #[default]
    Account,
    /// Everything sent on one connection, which a key names.
    Connection,
}

impl Scope {
    /// The scope as policy files spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ip => "ip",
            Self::Account => "account",
            Self::Connection => "connection",
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { limit = \"units\", per = 8 }")]
pub(super) struct ShareEntry {
    pub limit: String,
    pub times: Option<Count>,
    pub per: Option<Count>,
    pub at_least: Option<Count>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { cost = { orders = 1 } }")]
pub(super) struct RouteEntry {
    #[serde(default)]
    pub cost: Table<Count>,
    #[serde(default)]
    pub flat: Table<Count>,
    #[serde(default)]
    pub urgent: bool,
    pub items: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SubAccountsEntry {
    pub limit: String,
    pub default: Count,
}

/// A `u32` whose errors speak of numbers, not of Rust types.
#[derive(Clone, Copy, Default)]
pub(super) struct Count(pub u32);

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_i64(Self(0))
    }
}

impl Visitor<'_> for Count {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a whole number from 0 to {}", u32::MAX)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Self, E> {
        value.try_into().map(Self).map_err(|_| E::invalid_value(Unexpected::Signed(value), &self))
    }
}

/// A duration with its unit. A bare number is refused: it could be seconds or milliseconds.
#[derive(Clone, Copy)]
pub(super) struct Span(pub Duration);

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Self(Duration::ZERO))
    }
}

impl Visitor<'_> for Span {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(r#"a duration with its unit, in quotes, such as "500ms", "10s", "5m" or "24h""#)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        humantime::parse_duration(text)
            .map(Self)
            .map_err(|cause| E::custom(format!("{text:?} is not a duration: {cause}")))
    }
}
