//! The answer to `/choose`.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::json::{self, Object};
use super::learning::{Change, DecisionRecord, read_decision};
use super::model::ServedModel;
use super::random::random_number;
use super::reply::Refusal;
use super::rows::RequestRows;
use super::state::{Server, Variant};
use crate::predict::Choice;
use crate::runtime::Job;

/// As in Python.
const DEFAULT_FLOOR: f64 = 0.05;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ChooseBody<'a> {
    #[serde(borrow)]
    rows: Vec<Object<'a>>,
    context: Option<Object<'a>>,
    floor: Option<f64>,
    #[serde(rename = "unit")]
    _unit: Option<&'a RawValue>,
    #[serde(rename = "user")]
    _user: Option<&'a RawValue>,
}

#[derive(Serialize)]
pub struct ChoiceReply {
    index: usize,
    propensity: f64,
    id: String,
}

/// It begins with the time, so that the log's index of ids grows at its end.
fn decision_id() -> String {
    format!("{:012x}{:016x}", jiff::Timestamp::now().as_millisecond(), random_number())
}

/// The choice, and in a server that learns the change that logs it.
pub fn choose(
    server: &Server,
    variant: &Variant,
    served: &ServedModel,
    body: &[u8],
    job: &Job,
) -> Result<(ChoiceReply, Option<Change>), Refusal> {
    let ChooseBody { rows, context, floor, .. } = json::parse(body)?;
    let context = context.unwrap_or_default();
    let candidates = RequestRows::of_objects(&rows, &context, &served.columns)?;
    let floor = floor.unwrap_or(DEFAULT_FLOOR);
    let Choice { index, propensity } =
        served.model.predictor()?.choose(&candidates.view, floor, random_number(), job)?;
    variant.counts.rows.inc_by(rows.len() as u64);
    let reply = ChoiceReply { index, propensity, id: decision_id() };
    let change = server.store.as_ref().map(|_| {
        let candidates = Vec::from_iter(rows.iter().map(|row| row.written_with(&[]))).join(",");
        let (context_text, candidates) = (context.written_with(&[]), format!("[{candidates}]"));
        let decision = DecisionRecord { context: context_text, candidates, chosen: index, propensity };
        read_decision(
            server,
            variant,
            &reply.id,
            &served.columns.joined(&context, &rows[index], ""),
            decision,
            job,
        )
    });
    Ok((reply, change.transpose()?))
}
