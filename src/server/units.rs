//! Who a request is for, which decides the model that answers it.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::arrow::schema_metadata;
use super::json::{self, Object};
use super::media::MediaFormat;
use crate::data::Key;

/// Any fault of the body is left for its own reader to name.
#[derive(Default, Deserialize)]
struct UnitFields<'a> {
    #[serde(borrow)]
    unit: Option<&'a RawValue>,
    user: Option<&'a RawValue>,
    context: Option<Object<'a>>,
    rows: Option<Vec<Object<'a>>>,
}

#[derive(Default)]
pub struct Requester {
    pub user: Option<Key>,
    /// Its `unit`, or else its user.
    pub unit: Option<Key>,
}

impl Requester {
    fn of_fields(UnitFields { unit, user, context, rows }: UnitFields) -> Self {
        let column = || context.iter().chain(rows.iter().flatten().take(1)).find_map(|row| row.given("user"));
        let user = json::raw_key(user.or_else(column));
        Self { user, unit: json::raw_key(unit).or(user) }
    }

    pub fn of(body: &[u8], format: MediaFormat) -> Self {
        Self::of_fields(match format {
            MediaFormat::Json => json::parse(body).unwrap_or_default(),
            MediaFormat::Arrow => {
                let raw = |key| serde_json::from_str::<&RawValue>(schema_metadata(body, key)?).ok();
                let context = raw("context").and_then(json::as_object);
                UnitFields { unit: raw("unit"), user: raw("user"), context, rows: None }
            }
        })
    }
}
