//! The answers of recommenders.

use std::sync::Arc;

use arrow_array::Int64Array;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::ids::Notation;
use super::options::MAX_ROWS;
use super::{json, reply};
use crate::data::{Column, Table, UNSEEN, Value};
use crate::error::{Result, ensure, invalid};
use crate::rank::Ranked;
use crate::recommend::{
    Cap, EventDetails, Interactions, InteractionsBuilder, Recent, Recommender, Request, Rule,
};
use crate::runtime::Job;
use crate::settings::Name;

/// As in Python.
const DEFAULT_LENGTH: usize = 10;
/// Far below any score that has a reason, and above those by which `Neighbors` only orders popular items.
const NO_REASON: f32 = 1e-12;

type IdList<'a> = Option<Vec<&'a RawValue>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RecommendBody<'a> {
    #[serde(borrow)]
    user: Option<&'a RawValue>,
    /// A list of items, or an object from item to value.
    basket: Option<&'a RawValue>,
    /// Events that the model has not learned, oldest first: items, or objects with the columns of the fit.
    recent: IdList<'a>,
    n: Option<usize>,
    #[serde(default)]
    include_seen: bool,
    allow: IdList<'a>,
    deny: IdList<'a>,
    at_most: Option<Cap>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SimilarBody<'a> {
    #[serde(borrow)]
    item: &'a RawValue,
    n: Option<usize>,
    allow: IdList<'a>,
    deny: IdList<'a>,
    #[serde(default)]
    min_users: u32,
}

#[derive(Serialize)]
struct RankedItems {
    items: Vec<Box<RawValue>>,
    scores: Vec<f64>,
    /// False where the most popular items stand in.
    personal: bool,
}

fn column<'a>(field: &str, values: impl Iterator<Item = Result<Value<'a>>>) -> Result<Column> {
    let values = values.collect::<Result<Vec<_>>>().map_err(|problem| invalid!("{field}: {problem}"))?;
    Column::of_values(field, &Vec::from_iter(&values))
}

fn ids(field: &str, ids: &[&RawValue], notation: Notation) -> Result<Column> {
    column(field, ids.iter().map(|raw| notation.read(raw)))
}

fn one_user(rows: usize) -> Column {
    Column::of("user", Arc::new(Int64Array::from_value(0, rows)))
}

fn history(basket: &RawValue, notation: Notation, job: &Job) -> Result<Interactions> {
    let mut columns = if let Some(json::Object(members)) = json::as_object(basket) {
        let items = members.iter().map(|member| Ok(notation.read_text(member.name.as_bytes().into())));
        let values = members.iter().map(|member| json::value(member.raw));
        vec![column("basket", items)?, column("basket", values)?]
    } else {
        let items: Vec<&RawValue> = serde_json::from_str(basket.get())
            .map_err(|_| invalid!("basket must be a list of items, or an object from item to value"))?;
        vec![ids("basket", &items, notation)?]
    };
    let rows = columns[0].rows();
    columns.insert(0, one_user(rows));
    Interactions::of(&Table { columns, rows, first_row: 0 }, job)
}

/// A recommender, and how its ids are written.
pub struct ServedRecommender {
    model: Arc<Recommender>,
    users: Notation,
    items: Notation,
}

impl ServedRecommender {
    pub fn new(model: Arc<Recommender>, job: &Job) -> Result<Self> {
        let Interactions { users, items, .. } = &*model.data;
        // What is built on first use is built now, and not for the first client.
        items.find(&items.column().slice(0..1), job)?;
        let first_user = users.find(&users.column().slice(0..1), job)?;
        model.recommend(&first_user, &Request { n: 1, ..Request::default() }, job)?;
        Ok(Self { users: Notation::of(&users.values), items: Notation::of(&items.values), model })
    }

    fn request(&self, n: Option<usize>, allow: IdList, deny: IdList) -> Result<Request> {
        let n = n.unwrap_or(DEFAULT_LENGTH);
        ensure!((1..=MAX_ROWS).contains(&n), "n must be from 1 to {MAX_ROWS}, not {n}");
        let rule = |field, items: IdList| -> Result<_> {
            items.map(|items| Ok(Rule { items: ids(field, &items, self.items)?, users: None })).transpose()
        };
        Ok(Request { n, allow: rule("allow", allow)?, deny: rule("deny", deny)?, ..Request::default() })
    }

    fn recent_events(&self, recent: &[&RawValue], job: &Job) -> Result<Interactions> {
        let columns = &self.model.columns;
        let events = Vec::from_iter(recent.iter().filter_map(|raw| json::as_object(raw)));
        let field = |name: &Name, notation: Option<Notation>| {
            let name = name.to_string();
            let cells = events.iter().filter_map(|event| event.0.iter().find(|member| member.name == name));
            let cells = Vec::from_iter(cells.map(|member| member.raw));
            ensure!(
                cells.is_empty() || cells.len() == recent.len(),
                "recent: some events have the field {name}, and some lack it"
            );
            let value = |raw| notation.map_or_else(|| json::value(raw), |notation| notation.read(raw));
            (!cells.is_empty())
                .then(|| column(&format!("recent.{name}"), cells.into_iter().map(value)))
                .transpose()
        };
        let items = match field(&columns.item, Some(self.items))? {
            Some(items) => items,
            None if events.is_empty() => ids("recent", recent, self.items)?,
            None => return Err(invalid!("recent: each event needs the field {}", columns.item)),
        };
        let [values, times, sessions, kinds] =
            [&columns.value, &columns.time, &columns.session, &columns.kind]
                .map(|name| name.as_ref().map_or(Ok(None), |name| field(name, None)));
        let (times, sessions, kinds) = (times?, sessions?, kinds?);
        let columns = [one_user(recent.len()), items].into_iter().chain(values?).collect();
        let details =
            EventDetails { times: times.as_ref(), sessions: sessions.as_ref(), kinds: kinds.as_ref() };
        let mut builder = InteractionsBuilder::in_order(self.model.data.layout().aims);
        builder.add(&Table { columns, rows: recent.len(), first_row: 0 }, details, job)?;
        builder.finish(false, None, job)
    }

    /// Whether the model knows any item of some events.
    fn knows_any(&self, events: &Interactions, job: &Job) -> Result<bool> {
        Ok(!self.model.data.items.known(&events.items.column(), job)?.is_empty())
    }

    fn answer(&self, ranked: Ranked, is_known: bool) -> Result<Response> {
        // Where a model has no reason to prefer any item, the most popular come with scores of about 0.
        let is_blank = !ranked.scores.is_empty() && ranked.scores.iter().all(|score| score.abs() < NO_REASON);
        let item = |&place: &u32| self.items.write(&self.model.data.items.values, place as usize);
        let items = ranked.items.iter().map(item).collect::<Result<_>>()?;
        let scores = ranked.scores.into_iter().map(f64::from).collect();
        Ok(reply::json(&RankedItems { items, scores, personal: is_known && !is_blank }))
    }

    pub fn recommend(&self, body: &[u8], job: &Job) -> Result<Response> {
        let RecommendBody { user, basket, recent, n, include_seen, allow, deny, at_most } =
            json::parse(body)?;
        ensure!(at_most.as_ref().is_none_or(|cap| cap.most > 0), "at_most.most must be 1 or more");
        let request = Request { include_seen, at_most, ..self.request(n, allow, deny)? };
        let find = |user| self.model.data.users.find(&ids("user", &[user], self.users)?, job);
        match (user, basket, recent) {
            (Some(user), None, None) => {
                let users = find(user)?;
                self.answer(self.model.recommend(&users, &request, job)?, users[0] != UNSEEN)
            }
            (None, Some(basket), None) => {
                let history = history(basket, self.items, job)?;
                let ranked = self.model.recommend_for(&history, true, &request, job)?;
                self.answer(ranked, self.knows_any(&history, job)?)
            }
            (user, None, Some(recent)) => {
                let users = user.map_or(Ok(vec![UNSEEN]), find)?;
                let events = &self.recent_events(&recent, job)?;
                let recent = Recent { events, users: &[if events.users.count() > 0 { 0 } else { UNSEEN }] };
                let ranked = self.model.recommend_after(&users, recent, &request, job)?;
                self.answer(ranked, users[0] != UNSEEN || self.knows_any(events, job)?)
            }
            _ => Err(invalid!("pass one of the fields user and basket; recent goes with user, or alone")),
        }
    }

    pub fn similar(&self, body: &[u8], job: &Job) -> Result<Response> {
        let SimilarBody { item, n, allow, deny, min_users } = json::parse(body)?;
        let request = self.request(n, allow, deny)?;
        let items = self.model.data.items.find(&ids("item", &[item], self.items)?, job)?;
        ensure!(items[0] != UNSEEN, "item: {item} was not in training");
        self.answer(self.model.similar_items(&items, &request, min_users, job)?, true)
    }
}
