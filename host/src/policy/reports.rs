//! A policy's `[[reports]]`: where replies give a limit's usage.

use serde::Deserialize;

use super::PolicyError;
use super::check::{self, Checked, Under};
use super::fields::{Field, FieldEntry, Source, TimeField, Transport, Wanted};
use super::file::Table;
use super::limits::LimitDef;
use super::routes::Routes;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ReportEntry {
    limits: Vec<String>,
    from: Option<Transport>,
    #[serde(default)]
    routes: Vec<String>,
    size: Option<FieldEntry>,
    used: Option<FieldEntry>,
    remaining: Option<FieldEntry>,
    reset: Option<FieldEntry>,
    cost: Option<FieldEntry>,
}

pub(crate) struct ReportDef {
    /// The report is about whichever of these the route charges, if that is only one.
    pub limits: Vec<usize>,
    pub source: Source,
    pub size: Option<Field>,
    pub used: Option<Field>,
    pub remaining: Option<Field>,
    pub reset: Option<TimeField>,
    pub cost: Option<Field>,
}

impl ReportDef {
    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        let counts = [&self.size, &self.used, &self.remaining, &self.cost].into_iter().flatten();
        counts.chain(self.reset.iter().map(|reset| &reset.field))
    }
}

impl ReportEntry {
    pub fn read(
        &self,
        limits: &Table<LimitDef>,
        routes: &Routes,
        wanted: &mut Wanted,
    ) -> Checked<ReportDef> {
        let counts = self.used.is_some() || self.remaining.is_some();
        let positions = check::list(&self.limits, |name| {
            let limit = check::limit(limits, name)?;
            if counts && matches!(limits[limit].limit.kind, crate::Kind::Cap { .. }) {
                let cause = "replies come out of order, so only `observe` can set a cap's count";
                return Err(PolicyError::new(&[], cause));
            }
            Ok(limit)
        });
        if self.limits.is_empty() || !(counts || self.size.is_some() || self.cost.is_some()) {
            let cause = "a report names `limits`, and `used`, `remaining`, `size` or `cost`";
            return Err(PolicyError::new(&[], cause));
        }
        let reset = self.reset.as_ref().map(|reset| reset.time(wanted));
        let mut count = |key, entry: &Option<FieldEntry>| {
            entry.as_ref().map(|entry| entry.count(wanted)).transpose().under(&[key])
        };
        let routes = routes.positions(&self.routes).under(&["routes"])?;
        Ok(ReportDef {
            limits: positions.under(&["limits"])?,
            source: Source { transport: self.from, routes },
            size: count("size", &self.size)?,
            used: count("used", &self.used)?,
            remaining: count("remaining", &self.remaining)?,
            reset: reset.transpose().under(&["reset"])?,
            cost: count("cost", &self.cost)?,
        })
    }
}
