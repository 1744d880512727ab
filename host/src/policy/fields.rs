//! Where in a reply a policy says that a value is.

use std::time::Duration;

use serde::Deserialize;

use super::PolicyError;
use super::check::{Checked, Under};
use super::file::Span;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { header = "X-Used" }"#)]
pub(super) struct FieldEntry {
    header: Option<String>,
    item: Option<String>,
    param: Option<String>,
    json: Option<String>,
    unit: Option<Span>,
    #[serde(default)]
    absolute: bool,
}

/// How a reply came.
#[derive(Clone, Copy, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Transport {
    Http,
    Message,
}

/// Which replies an entry is about.
pub(crate) struct Source {
    pub transport: Option<Transport>,
    /// Empty for all.
    pub routes: Vec<usize>,
}

impl Source {
    pub fn covers(&self, transport: Transport, route: usize) -> bool {
        self.transport.is_none_or(|only| only == transport)
            && (self.routes.is_empty() || self.routes.contains(&route))
    }
}

/// Headers are named by their position in [`HeaderNames`].
pub(crate) enum Field {
    Header(usize),
    /// A parameter of an item in a structured list; with no item, a member of a dictionary.
    Structured {
        header: usize,
        item: Option<String>,
        param: String,
    },
    /// A JSON pointer into the body.
    Json(String),
}

pub(crate) struct TimeField {
    pub field: Field,
    pub unit: Duration,
    /// Counted from the Unix epoch, not from the reply.
    pub absolute: bool,
}

/// The headers that a policy reads. A reply's others are passed over.
pub(crate) struct HeaderNames(Vec<String>);

impl HeaderNames {
    pub const RETRY_AFTER: usize = 0;
    pub const DATE: usize = 1;
    pub const AGE: usize = 2;

    pub(super) fn new() -> Self {
        Self(["retry-after", "date", "age"].map(String::from).into())
    }

    #[inline]
    pub fn find(&self, name: &[u8]) -> Option<usize> {
        self.0.iter().position(|known| known.as_bytes().eq_ignore_ascii_case(name))
    }

    pub(super) fn add(&mut self, name: &str) -> Checked<usize> {
        http::HeaderName::try_from(name).map_err(|cause| PolicyError::new(&[], cause))?;
        Ok(self.find(name.as_bytes()).unwrap_or_else(|| {
            self.0.push(name.into());
            self.0.len() - 1
        }))
    }
}

pub(super) fn pointer(text: &str) -> Checked<String> {
    let fault = || PolicyError::new(&[], r#"give a JSON pointer, such as "/error/code""#);
    text.starts_with('/').then(|| text.into()).ok_or_else(fault)
}

impl FieldEntry {
    pub fn count(&self, headers: &mut HeaderNames) -> Checked<Field> {
        if self.unit.is_some() || self.absolute {
            return Err(PolicyError::new(&[], "only a time has `unit` or `absolute`"));
        }
        self.field(headers)
    }

    pub fn time(&self, headers: &mut HeaderNames) -> Checked<TimeField> {
        let unit = self.unit.map(|unit| unit.0).filter(|unit| !unit.is_zero());
        let fault = || PolicyError::new(&[], r#"a time needs its `unit`, such as "1s" or "1ms""#);
        Ok(TimeField {
            field: self.field(headers)?,
            unit: unit.ok_or_else(fault)?,
            absolute: self.absolute,
        })
    }

    fn field(&self, headers: &mut HeaderNames) -> Checked<Field> {
        let mut header = |name| headers.add(name).under(&["header"]);
        match (&self.header, &self.item, &self.param, &self.json) {
            (Some(name), None, None, None) => header(name).map(Field::Header),
            (Some(name), item, Some(param), None) => Ok(Field::Structured {
                header: header(name)?,
                item: item.clone(),
                param: param.clone(),
            }),
            (None, None, None, Some(json)) => pointer(json).under(&["json"]).map(Field::Json),
            _ => Err(PolicyError::new(&[], "give `json`, or `header`; `item` needs `param`")),
        }
    }
}
