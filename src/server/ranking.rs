//! The answers of recommenders.

use std::sync::Arc;

use arrow_array::Int64Array;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::ids::Notation;
use super::json::JsonMember;
use super::model::Notations;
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
struct AtMost {
    column: String,
    most: std::num::NonZeroUsize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RecommendBody<'a> {
    #[serde(borrow)]
    user: Option<&'a RawValue>,
    /// A list of items, or an object from item to value.
    #[serde(borrow)]
    basket: Option<&'a RawValue>,
    n: Option<usize>,
    #[serde(default)]
    include_seen: bool,
    #[serde(borrow)]
    allow: IdList<'a>,
    #[serde(borrow)]
    deny: IdList<'a>,
    at_most: Option<AtMost>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SimilarBody<'a> {
    #[serde(borrow)]
    item: &'a RawValue,
    n: Option<usize>,
    #[serde(borrow)]
    allow: IdList<'a>,
    #[serde(borrow)]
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

fn length(n: Option<usize>) -> Result<usize> {
    let n = n.unwrap_or(DEFAULT_LENGTH);
    ensure!((1..=MAX_ROWS).contains(&n), "n must be from 1 to {MAX_ROWS}, not {n}");
    Ok(n)
}

fn column<'a>(field: &str, values: impl Iterator<Item = Result<Value<'a>>>) -> Result<Column> {
    let values = values.collect::<Result<Vec<_>>>().map_err(|problem| invalid!("{field}: {problem}"))?;
    Column::of_values(field, &Vec::from_iter(&values))
}

fn ids(field: &str, given: &[&RawValue], notation: Notation) -> Result<Column> {
    column(field, given.iter().map(|raw| notation.read(raw)))
}

fn rule(field: &str, items: IdList, notation: Notation) -> Result<Option<Rule>> {
    items.map(|items| Ok(Rule { items: ids(field, &items, notation)?, users: None })).transpose()
}

fn history(basket: &RawValue, notation: Notation, job: &Job) -> Result<Interactions> {
    let mut columns = if let Some(json::Object(members)) = json::as_object(basket) {
        let items =
            members.iter().map(|JsonMember { name, .. }| Ok(notation.read_text(name.as_bytes().into())));
        let values = members.iter().map(|JsonMember { raw, .. }| json::value(raw));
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

fn answer(model: &Recommender, notation: Notation, ranked: Ranked, is_known: bool) -> Result<Response> {
    // Where a model has no reason to prefer any item, the most popular come with scores of about 0.
    let is_blank = !ranked.scores.is_empty() && ranked.scores.iter().all(|score| score.abs() < NO_REASON);
    let personal = is_known && !is_blank;
    let item = |&place: &u32| notation.write(&model.data.items.values, place as usize);
    let items = ranked.items.iter().map(item).collect::<Result<_>>()?;
    Ok(reply::json(&RankedItems {
        items,
        scores: ranked.scores.into_iter().map(f64::from).collect(),
        personal,
    }))
}

pub fn recommend(model: &Recommender, notations: Notations, body: &[u8], job: &Job) -> Result<Response> {
    let fields: RecommendBody = json::parse(body)?;
    let request = Request {
        n: length(fields.n)?,
        include_seen: fields.include_seen,
        allow: rule("allow", fields.allow, notations.items)?,
        deny: rule("deny", fields.deny, notations.items)?,
        at_most: fields.at_most.map(|AtMost { column, most }| Cap { column, most: most.get() }),
        owners: None,
    };
    match (fields.user, fields.basket) {
        (Some(user), None) => {
            let users = model.data.users.find(&ids("user", &[user], notations.users)?, job)?;
            answer(model, notations.items, model.recommend(&users, &request, job)?, users[0] != UNSEEN)
        }
        (None, Some(basket)) => {
            let history = history(basket, notations.items, job)?;
            let is_known =
                model.data.items.find(&history.items.column(), job)?.iter().any(|&item| item != UNSEEN);
            answer(model, notations.items, model.recommend_for(&history, true, &request, job)?, is_known)
        }
        _ => Err(invalid!("pass one of the fields user and basket")),
    }
}

pub fn similar(model: &Recommender, notations: Notations, body: &[u8], job: &Job) -> Result<Response> {
    let fields: SimilarBody = json::parse(body)?;
    let request = Request {
        n: length(fields.n)?,
        allow: rule("allow", fields.allow, notations.items)?,
        deny: rule("deny", fields.deny, notations.items)?,
        ..Request::default()
    };
    let items = model.data.items.find(&ids("item", &[fields.item], notations.items)?, job)?;
    ensure!(items[0] != UNSEEN, "item: {} was not in training", fields.item);
    answer(model, notations.items, model.similar_items(&items, &request, fields.min_users, job)?, true)
}
