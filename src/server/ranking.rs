//! The answers of recommenders.

use std::sync::Arc;

use arrow_array::Int64Array;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::allowed::AllowedItems;
use super::ids::{Notation, column, ids};
use super::options::MAX_ROWS;
use super::{json, reply};
use crate::data::{Column, Table, UNSEEN};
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
    offset: usize,
    #[serde(default)]
    include_seen: bool,
    allow: IdList<'a>,
    deny: IdList<'a>,
    at_most: Option<Cap>,
    #[serde(rename = "unit")]
    _unit: Option<&'a RawValue>,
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
    #[serde(default)]
    offset: usize,
    at_most: Option<Cap>,
    #[serde(rename = "unit")]
    _unit: Option<&'a RawValue>,
    #[serde(rename = "user")]
    _user: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ReasonsBody<'a> {
    #[serde(borrow)]
    user: Option<&'a RawValue>,
    recent: IdList<'a>,
    item: &'a RawValue,
    #[serde(rename = "unit")]
    _unit: Option<&'a RawValue>,
}

/// The fields that every ranking takes.
struct PageRules<'a> {
    n: Option<usize>,
    offset: usize,
    allow: IdList<'a>,
    deny: IdList<'a>,
    at_most: Option<Cap>,
}

/// What the server adds to a request.
#[derive(Clone, Copy)]
pub struct RankingExtras<'a> {
    /// The user's events that the model has not learned, oldest first, as JSON.
    pub unlearned: &'a [String],
    pub allowed: Option<&'a AllowedItems>,
}

#[derive(Serialize)]
struct ReasonsReply {
    because: Vec<Box<RawValue>>,
    weights: Vec<f64>,
}

#[derive(Serialize)]
struct RankedItems {
    items: Vec<Box<RawValue>>,
    scores: Vec<f64>,
    /// False where the most popular items stand in.
    personal: bool,
}

fn one_user(rows: usize) -> Column {
    Column::of("user", Arc::new(Int64Array::from_value(0, rows)))
}

fn of_one_user(events: &Interactions) -> Recent<'_> {
    Recent { events, users: if events.users.count() > 0 { &[0] } else { &[UNSEEN] } }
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
#[derive(Clone)]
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

    /// It ranks the items before the page too.
    fn request(&self, page: PageRules, extras: RankingExtras) -> Result<Request> {
        let PageRules { n, offset, allow, deny, at_most } = page;
        let n = n.unwrap_or(DEFAULT_LENGTH);
        ensure!((1..=MAX_ROWS).contains(&n), "n must be from 1 to {MAX_ROWS}, not {n}");
        ensure!(offset <= MAX_ROWS - n, "offset and n may add up to at most {MAX_ROWS}");
        ensure!(at_most.as_ref().is_none_or(|cap| cap.most > 0), "at_most.most must be 1 or more");
        let listed = |field, items: IdList| items.map(|items| ids(field, &items, self.items)).transpose();
        let allow = match extras.allowed {
            Some(allowed) => Some(allowed.among(listed("allow", allow)?)?),
            None => listed("allow", allow)?,
        };
        let [allow, deny] =
            [allow, listed("deny", deny)?].map(|items| items.map(|items| Rule { items, users: None }));
        Ok(Request { n: offset + n, allow, deny, at_most, ..Request::default() })
    }

    fn recent_events(&self, recent: &[&RawValue], job: &Job) -> Result<Interactions> {
        let columns = &self.model.columns;
        let events = Vec::from_iter(recent.iter().filter_map(|raw| json::as_object(raw)));
        let field = |name: &Name, notation: Option<Notation>| {
            let name = name.to_string();
            let cells = Vec::from_iter(events.iter().filter_map(|event| event.get(&name)));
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

    fn written(&self, items: &[u32]) -> Result<Vec<Box<RawValue>>> {
        items.iter().map(|&place| self.items.write(&self.model.data.items.values, place as usize)).collect()
    }

    fn answer(&self, ranked: Ranked, offset: usize, is_known: bool) -> Result<Response> {
        // Where a model has no reason to prefer any item, the most popular come with scores of about 0.
        let is_blank = !ranked.scores.is_empty() && ranked.scores.iter().all(|score| score.abs() < NO_REASON);
        let items = self.written(ranked.items.get(offset..).unwrap_or_default())?;
        let scores = ranked.scores.into_iter().skip(offset).map(f64::from).collect();
        Ok(reply::json(&RankedItems { items, scores, personal: is_known && !is_blank }))
    }

    fn find_user(&self, user: Option<&RawValue>, job: &Job) -> Result<Vec<u32>> {
        user.map_or(Ok(vec![UNSEEN]), |user| {
            self.model.data.users.find(&ids("user", &[user], self.users)?, job)
        })
    }

    fn find_item(&self, item: &RawValue, job: &Job) -> Result<Vec<u32>> {
        let items = self.model.data.items.find(&ids("item", &[item], self.items)?, job)?;
        ensure!(items[0] != UNSEEN, "item: {item} was not in training");
        Ok(items)
    }

    /// The events that the model has not learned: those that the request names, or else those in the log.
    fn unlearned(&self, recent: IdList, extras: RankingExtras, job: &Job) -> Result<Option<Interactions>> {
        let logged = Vec::from_iter(extras.unlearned.iter().filter_map(|row| serde_json::from_str(row).ok()));
        let events = recent.or((!logged.is_empty()).then_some(logged));
        events.map(|events| self.recent_events(&events, job)).transpose()
    }

    pub fn recommend(&self, body: &[u8], extras: RankingExtras, job: &Job) -> Result<Response> {
        let RecommendBody { user, basket, recent, n, offset, include_seen, allow, deny, at_most, .. } =
            json::parse(body)?;
        let request =
            Request { include_seen, ..self.request(PageRules { n, offset, allow, deny, at_most }, extras)? };
        ensure!(
            basket.is_some() != (user.is_some() || recent.is_some()),
            "pass one of the fields user and basket; recent goes with user, or alone"
        );
        if let Some(basket) = basket {
            let history = history(basket, self.items, job)?;
            let ranked = self.model.recommend_for(&history, true, &request, job)?;
            return self.answer(ranked, offset, self.knows_any(&history, job)?);
        }
        let users = self.find_user(user, job)?;
        let Some(events) = &self.unlearned(recent, extras, job)? else {
            return self.answer(self.model.recommend(&users, &request, job)?, offset, users[0] != UNSEEN);
        };
        let ranked = self.model.recommend_after(&users, of_one_user(events), &request, job)?;
        self.answer(ranked, offset, users[0] != UNSEEN || self.knows_any(events, job)?)
    }

    pub fn similar(&self, body: &[u8], extras: RankingExtras, job: &Job) -> Result<Response> {
        let SimilarBody { item, n, offset, allow, deny, at_most, min_users, .. } = json::parse(body)?;
        let request = self.request(PageRules { n, offset, allow, deny, at_most }, extras)?;
        let items = self.find_item(item, job)?;
        self.answer(self.model.similar_items(&items, &request, min_users, job)?, offset, true)
    }

    pub fn explain(&self, body: &[u8], extras: RankingExtras, job: &Job) -> Result<Response> {
        let ReasonsBody { user, recent, item, .. } = json::parse(body)?;
        ensure!(user.is_some() || recent.is_some(), "pass the field user, or recent");
        let (users, items) = (self.find_user(user, job)?, self.find_item(item, job)?);
        let reasons = match self.unlearned(recent, extras, job)? {
            None if users[0] == UNSEEN => Ranked::default(),
            events => self.model.explain(&users, &items, events.as_ref().map(of_one_user), job)?,
        };
        let weights = reasons.scores.into_iter().map(f64::from).collect();
        Ok(reply::json(&ReasonsReply { because: self.written(&reasons.items)?, weights }))
    }
}
