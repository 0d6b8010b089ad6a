//! The answers of recommenders.

use std::sync::Arc;

use arrow_array::Int64Array;
use arrow_cast::display::array_value_to_string;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::options::MAX_ROWS;
use super::{json, reply};
use crate::data::{Column, Table, UNSEEN, Value};
use crate::error::{Result, ensure, invalid};
use crate::rank::Ranked;
use crate::recommend::{Cap, Interactions, Likeness, Recommender, Request, Rule};
use crate::runtime::Job;

const DEFAULT_LENGTH: usize = 10;

type List<'a> = Option<Vec<&'a RawValue>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AtMost {
    column: String,
    most: std::num::NonZeroUsize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ForUser<'a> {
    #[serde(borrow)]
    user: Option<&'a RawValue>,
    /// A list of items, or an object from item to value.
    #[serde(borrow)]
    basket: Option<&'a RawValue>,
    n: Option<usize>,
    #[serde(default)]
    include_seen: bool,
    #[serde(borrow)]
    allow: List<'a>,
    #[serde(borrow)]
    deny: List<'a>,
    at_most: Option<AtMost>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ForItem<'a> {
    #[serde(borrow)]
    item: &'a RawValue,
    n: Option<usize>,
    #[serde(borrow)]
    allow: List<'a>,
    #[serde(borrow)]
    deny: List<'a>,
    #[serde(default)]
    min_users: u32,
}

#[derive(Serialize)]
struct Answer {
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

fn value<'a>(field: &str, raw: &'a RawValue) -> Result<Value<'a>> {
    json::value(raw).map_err(|problem| invalid!("{field}: {problem}"))
}

fn column(field: &str, values: &[&Value]) -> Result<Column> {
    ensure!(values.iter().all(|value| value.scalar().is_some()), "{field}: an id is text or a number");
    Column::of_values(field, values)
}

fn rule(field: &str, items: List) -> Result<Option<Rule>> {
    let Some(items) = items else { return Ok(None) };
    let values = items.into_iter().map(|item| value(field, item)).collect::<Result<Vec<_>>>()?;
    Ok(Some(Rule { items: column(field, &Vec::from_iter(&values))?, users: None }))
}

fn history(basket: &RawValue, job: &Job) -> Result<Interactions> {
    let Value::List(entries) = value("basket", basket)? else {
        return Err(invalid!("basket must be a list of items, or an object from item to value"));
    };
    let mut columns = vec![Column::of("user", Arc::new(Int64Array::from_value(0, entries.len())))];
    if basket.get().starts_with('{') {
        let pairs = Vec::from_iter(entries.iter().filter_map(Value::as_pair));
        for side in 0..2 {
            columns.push(column("basket", &Vec::from_iter(pairs.iter().map(|pair| &pair[side])))?);
        }
    } else {
        columns.push(column("basket", &Vec::from_iter(&entries))?);
    }
    Interactions::of(&Table { columns, rows: entries.len(), first_row: 0 }, job)
}

fn answer(model: &Recommender, ranked: Ranked, personal: bool) -> Result<Response> {
    let ids = &model.data.items.values;
    let is_literal = ids.data_type().is_numeric() || ids.data_type() == &arrow_schema::DataType::Boolean;
    let item = |&place: &u32| {
        let text = array_value_to_string(ids, place as usize)?;
        let literal = is_literal.then(|| RawValue::from_string(text.clone()).ok()).flatten();
        Ok(literal.unwrap_or_else(|| serde_json::value::to_raw_value(&text).expect("any text is JSON")))
    };
    let items = ranked.items.iter().map(item).collect::<Result<_>>()?;
    Ok(reply::json(&Answer { items, scores: ranked.scores.into_iter().map(f64::from).collect(), personal }))
}

pub fn recommend(model: &Recommender, body: &[u8], job: &Job) -> Result<Response> {
    let asked: ForUser = json::parse(body)?;
    let request = Request {
        n: length(asked.n)?,
        include_seen: asked.include_seen,
        allow: rule("allow", asked.allow)?,
        deny: rule("deny", asked.deny)?,
        at_most: asked.at_most.map(|AtMost { column, most }| Cap { column, most: most.get() }),
        owners: None,
    };
    match (asked.user, asked.basket) {
        (Some(user), None) => {
            let users = model.data.users.find(&column("user", &[&value("user", user)?])?, job)?;
            answer(model, model.recommend(&users, &request, job)?, users[0] != UNSEEN)
        }
        (None, Some(basket)) => {
            let history = history(basket, job)?;
            let is_known =
                model.data.items.find(&history.items.column(), job)?.iter().any(|&item| item != UNSEEN);
            answer(model, model.recommend_for(&history, true, &request, job)?, is_known)
        }
        _ => Err(invalid!("pass one of the fields user and basket")),
    }
}

pub fn similar(model: &Recommender, body: &[u8], job: &Job) -> Result<Response> {
    let asked: ForItem = json::parse(body)?;
    let likeness = Likeness {
        n: length(asked.n)?,
        allow: rule("allow", asked.allow)?,
        deny: rule("deny", asked.deny)?,
        min_users: asked.min_users,
    };
    let items = model.data.items.find(&column("item", &[&value("item", asked.item)?])?, job)?;
    ensure!(items[0] != UNSEEN, "item: {} was not in training", asked.item);
    answer(model, model.similar_items(&items, &likeness, job)?, true)
}
