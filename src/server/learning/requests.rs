//! From the body of a request that writes to its checked [`Change`].

use serde::Deserialize;
use serde_json::value::RawValue;

use super::changes::{Change, LateLabel, NewEntry};
use super::format::EventFormat;
use super::log::{DecisionRecord, EntryKind, LogEntry};
use crate::data::Value;
use crate::error::{Result, ensure, invalid};
use crate::runtime::Job;
use crate::server::json::{self, Object};
use crate::server::options::MAX_ROWS;
use crate::server::reply::{Refusal, refusal};
use crate::server::state::{Server, Variant};

/// The bytes of an event's id.
const MAX_ID: usize = 256;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EventsBody<'a> {
    #[serde(borrow)]
    rows: Option<Vec<Object<'a>>>,
    outcomes: Option<Vec<OutcomeBody<'a>>>,
    unit: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OutcomeBody<'a> {
    #[serde(borrow)]
    id: &'a RawValue,
    label: &'a RawValue,
}

fn event_id(raw: &RawValue) -> Result<String> {
    let id = match json::value(raw)? {
        Value::Whole(number) if raw.get().parse::<bool>().is_err() => number.to_string(),
        Value::Text(text) => String::from_utf8_lossy(&text).into_owned(),
        _ => return Err(invalid!("an id is text or a whole number")),
    };
    ensure!((1..=MAX_ID).contains(&id.len()), "an id has from 1 to {MAX_ID} bytes");
    Ok(id)
}

/// Refuses rows, each with its place in a request's `field`, unless every model can learn them.
pub fn check_rows(server: &Server, field: &str, rows: &[(usize, String)], job: &Job) -> Result<()> {
    server.variants.iter().try_for_each(|variant| {
        let served = variant.model.load();
        served.event_format()?.check(&served.model, field, rows, job)
    })
}

/// A row as it is logged, and as it is checked.
struct CompletedRow {
    logged: String,
    checked: String,
    has_label: bool,
}

/// Fills in what a row may leave out.
fn completed(server: &Server, row: &Object) -> Result<CompletedRow> {
    let models = Vec::from_iter(server.variants.iter().map(|variant| variant.model.load()));
    let formats = models.iter().map(|served| served.event_format()).collect::<Result<Vec<_>>>()?;
    let stand_ins = Vec::from_iter(formats.iter().flat_map(|format| format.stand_ins(row)));
    let mut added = Vec::from_iter(stand_ins.iter().map(|(name, value)| (*name, &**value)));
    added.sort_by_key(|(name, _)| *name);
    added.dedup_by_key(|(name, _)| *name);
    let logged = row.written_with(&added);
    let Some(label) = formats[0].label().filter(|label| row.given(label).is_none()) else {
        return Ok(CompletedRow { checked: logged.clone(), logged, has_label: true });
    };
    added.push((label, formats[0].any_label()));
    Ok(CompletedRow { logged, checked: row.written_with(&added), has_label: false })
}

/// The entry for a row, and the row to check. `unit` is the request's.
fn read_row(
    server: &Server,
    format: &EventFormat,
    row: &Object,
    unit: Option<&RawValue>,
) -> Result<(NewEntry, String)> {
    let id = row.given(format.id).map(event_id).transpose();
    let id = id.map_err(|problem| invalid!("{}: {problem}", format.id))?;
    let CompletedRow { logged, checked, has_label } = completed(server, row)?;
    ensure!(
        has_label || id.is_some(),
        "it has no label in column '{}'; give it one, or else an {} by which its outcome can come later",
        format.label().unwrap_or_default(),
        format.id
    );
    // It would wait, and then count as a no.
    ensure!(
        has_label || row.given("label").is_none() || format.columns().place("label").is_some(),
        "it has a field label, but a row's label is in column '{}'; name it so, or send it in outcomes",
        format.label().unwrap_or_default()
    );
    let user = row.given(format.ids.as_ref().map_or("user", |[user, _]| &user.name));
    let unit = row.given("unit").filter(|_| format.columns().place("unit").is_none()).or(unit).or(user);
    let variant = match &server.variants[..] {
        [only] => Some(only),
        _ => json::raw_key(unit).map(|unit| server.variant_for(unit)),
    };
    let entry = LogEntry {
        number: 0,
        kind: if has_label { EntryKind::Row } else { EntryKind::Waiting },
        id,
        model: variant.map(|variant| variant.name.clone()),
        fields: Some(logged),
    };
    let user = json::raw_key(user).filter(|_| format.ids.is_some());
    Ok((NewEntry { entry, user, reward: format.reward(row).filter(|_| has_label), decision: None }, checked))
}

pub fn read_events(server: &Server, body: &[u8], job: &Job) -> Result<Change, Refusal> {
    let EventsBody { rows, outcomes, unit } = json::parse(body)?;
    if rows.is_none() && outcomes.is_none() {
        return Err(refusal!(BAD_REQUEST, "the body needs the field rows, or outcomes"));
    }
    let (rows, outcomes) = (rows.unwrap_or_default(), outcomes.unwrap_or_default());
    if rows.len().max(outcomes.len()) > MAX_ROWS {
        let field = if rows.len() > MAX_ROWS { "rows" } else { "outcomes" };
        return Err(refusal!(PAYLOAD_TOO_LARGE, "{field}: the most is {MAX_ROWS}"));
    }
    let served = server.variants[0].model.load();
    let format = served.event_format()?;
    if format.label().is_none() && !outcomes.is_empty() {
        let kind = served.model.description().kind;
        return Err(refusal!(BAD_REQUEST, "outcomes: {kind} learns from no label; send rows"));
    }
    let (mut change, mut to_check) = (Change::default(), Vec::new());
    for (place, row) in rows.iter().enumerate() {
        let (entry, checked) =
            read_row(server, format, row, unit).map_err(|problem| invalid!("rows[{place}]: {problem}"))?;
        change.entries.push(entry);
        to_check.push((place, checked));
    }
    for (place, OutcomeBody { id, label }) in outcomes.into_iter().enumerate() {
        let id = event_id(id).map_err(|problem| invalid!("outcomes[{place}].id: {problem}"))?;
        if json::raw_key(Some(label)).is_none() {
            return Err(refusal!(
                BAD_REQUEST,
                "outcomes[{place}].label: a label is a number, text or a boolean"
            ));
        }
        change.outcomes.push(LateLabel { id, label: label.get().to_owned() });
    }
    check_rows(server, "rows", &to_check, job)?;
    Ok(change)
}

/// The change that logs a choice. `row` is the chosen candidate with its context.
pub fn read_decision(
    server: &Server,
    variant: &Variant,
    id: &str,
    row: &str,
    decision: DecisionRecord,
    job: &Job,
) -> Result<Change> {
    let served = variant.model.load();
    let label = served.event_format()?.label().unwrap_or_default();
    // A label that came with the candidate is not the outcome of this choice.
    let unlabelled = json::parse::<Object>(row.as_bytes())?.written_with(&[(label, "null")]);
    let CompletedRow { logged, checked, .. } = completed(server, &json::parse(unlabelled.as_bytes())?)?;
    check_rows(server, "rows", &[(decision.chosen, checked)], job)?;
    let (id, model) = (Some(id.to_owned()), Some(variant.name.clone()));
    let entry = LogEntry { number: 0, kind: EntryKind::Waiting, id, model, fields: Some(logged) };
    Ok(NewEntry { decision: Some(decision), ..entry.into() }.into())
}
