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
use crate::recommend::{Cap, Interactions, Recommender, Request, Rule};
use crate::runtime::Job;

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
    columns.insert(0, Column::of("user", Arc::new(Int64Array::from_value(0, rows))));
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

    fn answer(&self, ranked: Ranked, is_known: bool) -> Result<Response> {
        // Where a model has no reason to prefer any item, the most popular come with scores of about 0.
        let is_blank = !ranked.scores.is_empty() && ranked.scores.iter().all(|score| score.abs() < NO_REASON);
        let item = |&place: &u32| self.items.write(&self.model.data.items.values, place as usize);
        let items = ranked.items.iter().map(item).collect::<Result<_>>()?;
        let scores = ranked.scores.into_iter().map(f64::from).collect();
        Ok(reply::json(&RankedItems { items, scores, personal: is_known && !is_blank }))
    }

    pub fn recommend(&self, body: &[u8], job: &Job) -> Result<Response> {
        let RecommendBody { user, basket, n, include_seen, allow, deny, at_most } = json::parse(body)?;
        ensure!(at_most.as_ref().is_none_or(|cap| cap.most > 0), "at_most.most must be 1 or more");
        let request = Request { include_seen, at_most, ..self.request(n, allow, deny)? };
        match (user, basket) {
            (Some(user), None) => {
                let users = self.model.data.users.find(&ids("user", &[user], self.users)?, job)?;
                self.answer(self.model.recommend(&users, &request, job)?, users[0] != UNSEEN)
            }
            (None, Some(basket)) => {
                let history = history(basket, self.items, job)?;
                let items = self.model.data.items.find(&history.items.column(), job)?;
                let is_known = items.iter().any(|&item| item != UNSEEN);
                self.answer(self.model.recommend_for(&history, true, &request, job)?, is_known)
            }
            _ => Err(invalid!("pass one of the fields user and basket")),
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
