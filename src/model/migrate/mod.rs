//! Bringing an older file up to today's format, one format at a time.
//!
//! A part that a damaged file lacks becomes null here, and is refused when it is read.

mod encode;
mod predict;
mod recommend;

use serde_json::Value;

use super::ModelSettings;
use crate::archive::Archive;
use crate::error::Result;

/// `fitted` is that part of the file's JSON. Arrays that the file lacks go to [`Archive::supply`].
pub(super) fn migrate(fitted: &mut Value, archive: &mut Archive, settings: &ModelSettings) -> Result<()> {
    match settings {
        ModelSettings::Predictor(_) => predict::migrate(fitted, archive),
        ModelSettings::Encoder(_) => encode::migrate(fitted, archive),
        ModelSettings::Recommender(_) => recommend::migrate(fitted, settings.description().kind, archive)?,
        ModelSettings::Average(_) | ModelSettings::Chain(_) | ModelSettings::Blend(_) => {}
    }
    if let Some(inputs) =
        fitted.get_mut("inputs").and_then(Value::as_object_mut).filter(|_| archive.version < 3)
    {
        inputs.insert("exposure".into(), Value::Null);
        inputs.insert("is_exposed".into(), false.into());
    }
    Ok(())
}
