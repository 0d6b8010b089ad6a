//! Taking users, items or early events out of the models and the log.
//!
//! A request is an entry of the log, so that it holds through a crash and spares later events. Each learner applies
//! it in its turn. Once all have saved, the log is rid of the events, and then of the request.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::changes::{Change, NewEntry};
use super::format::EventFormat;
use super::log::{EntryKind, EventLog, LogEntry};
use super::store::Store;
use crate::data::{Column, Key};
use crate::error::{Result, ensure, invalid};
use crate::model::Model;
use crate::recommend::Forgetting;
use crate::runtime::Job;
use crate::server::ids::ids;
use crate::server::json::{self, Object};
use crate::server::state::{Server, log};

/// The events that are searched between two commits.
const PAGE: i64 = 10_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ForgetBody<'a> {
    #[serde(borrow)]
    users: Option<&'a RawValue>,
    items: Option<&'a RawValue>,
    before: Option<&'a RawValue>,
}

pub struct Erasure {
    users: Option<Column>,
    items: Option<Column>,
    before: Option<Column>,
}

impl Erasure {
    pub fn read(body: &[u8], format: &EventFormat) -> Result<Self> {
        let ForgetBody { users, items, before } = json::parse(body)?;
        ensure!(users.or(items).or(before).is_some(), "the body needs the field users, items or before");
        let [user, item] = format.ids.as_ref().ok_or_else(|| invalid!("only a recommender can forget"))?;
        let one_or_many = |field, raw: Option<&RawValue>, notation| {
            let listed = raw.map(|raw| serde_json::from_str(raw.get()).unwrap_or(vec![raw]));
            listed.map(|listed| ids(field, &listed, notation)).transpose()
        };
        let time = |raw| {
            let time = Column::of_values("before", &[&json::value(raw)?])?;
            time.moments().map(|_| time)
        };
        Ok(Self {
            users: one_or_many("users", users, user.notation)?,
            items: one_or_many("items", items, item.notation)?,
            before: before.map(time).transpose()?,
        })
    }

    fn arguments(&self) -> Forgetting<'_> {
        Forgetting { users: self.users.as_ref(), items: self.items.as_ref(), before: self.before.as_ref() }
    }

    pub fn applied_to(&self, model: &Model, job: &Job) -> Result<Model> {
        let rest = model.recommender()?.forgetting(self.arguments(), job)?;
        Ok(rest.map_or_else(|| model.clone(), |rest| Model::Recommender(rest.into())))
    }

    /// Whether a row of the log is to go.
    fn matcher(&self, format: &EventFormat) -> Result<impl Fn(&Object) -> bool> {
        let keys = |ids: &Option<Column>| ids.as_ref().map_or(Ok(Vec::new()), |ids| ids.keys(0..ids.rows()));
        let named = [keys(&self.users)?, keys(&self.items)?].map(HashSet::<Key>::from_iter);
        let start = self.before.as_ref().map(Column::moments).transpose()?.map(|moments| moments[0]);
        Ok(move |row: &Object| {
            let mut sides = format.ids.iter().flatten().zip(&named);
            let time = || format.clock.as_ref()?.moment_of(row);
            sides.any(|(column, named)| column.key(row).is_some_and(|key| named.contains(&key)))
                || start.is_some_and(|start| time().is_some_and(|time| time < start))
        })
    }
}

pub fn read_forgetting(server: &Server, body: &[u8], job: &Job) -> Result<Change> {
    for variant in &server.variants {
        let served = variant.model.load_full();
        let erasure = Erasure::read(body, served.event_format()?)?;
        served.model.recommender()?.data.without(erasure.arguments(), job)?;
    }
    let fields = Some(String::from_utf8_lossy(body).into_owned());
    Ok(NewEntry::from(LogEntry { number: 0, kind: EntryKind::Forget, id: None, model: None, fields }).into())
}

/// Deletes the events before a request that it names.
fn delete_events(server: &Server, store: &Store, reader: &EventLog, request: &LogEntry) -> Result<()> {
    let Some(body) = &request.fields else { return Ok(()) };
    let served = server.variants[0].model.load_full();
    let format = served.event_format()?;
    let erasure = Erasure::read(body.as_bytes(), format)?;
    let is_named = erasure.matcher(format)?;
    let goes = |entry: &&LogEntry| {
        entry.row().is_some_and(|row| json::parse(row.as_bytes()).is_ok_and(|row| is_named(&row)))
    };
    let mut done = 0;
    loop {
        let page = reader.between(done, request.number, PAGE)?;
        let Some(last) = page.last() else { return Ok(()) };
        done = last.number;
        let numbers = Vec::from_iter(page.iter().filter(goes).map(|entry| entry.number));
        let log = store.log();
        log.transaction(|| log.delete(&numbers))?;
    }
}

/// Finishes the requests that every model's saved file is past. Each step may be done again after a crash.
pub fn finish_forgetting(server: &Server, store: &Store, reader: &EventLog) -> Result<()> {
    let mut requests = reader.forgettings()?;
    requests.retain(|request| request.number <= server.saved());
    let Some(last) = requests.last() else { return Ok(()) };
    requests.iter().try_for_each(|request| delete_events(server, store, reader, request))?;
    let served = Vec::from_iter(server.variants.iter().map(|variant| &*variant.name));
    for file in store.folder.keep_only(&served)? {
        log(format_args!("removed {file} from the state: it is not served, and so could not forget"));
    }
    let log = store.log();
    // A newer model may have come meanwhile, which has yet to forget.
    if last.number <= server.saved() {
        log.transaction(|| requests.iter().try_for_each(|request| log.blank(request.number)))?;
        log.scrub()?;
        log.transaction(|| log.delete(&Vec::from_iter(requests.iter().map(|request| request.number))))?;
        store.forgotten.send_replace(last.number);
    }
    Ok(())
}
