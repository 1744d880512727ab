//! A policy file as it is written.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::costs::RouteEntry;
use super::reports::ReportEntry;
use super::requests::SignatureEntry;
use super::rules::{BackoffEntry, RuleEntry};
use super::session::SessionEntry;
use super::tiers::TierEntry;
use super::values::{Amount, Count, Span};

pub(super) type Table<T> = IndexMap<String, T>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PolicyFile {
    pub name: Option<String>,
    pub default_tier: Option<String>,
    pub numeric_tier: Option<String>,
    pub in_flight: Option<String>,
    #[serde(default)]
    pub tiers: Table<Table<TierEntry>>,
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
    pub refill: Option<Amount>,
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
#[serde(deny_unknown_fields)]
pub(super) struct SubAccountsEntry {
    pub limit: String,
    pub default: Count,
}
