//! A click model in a file.

use serde::{Deserialize, Serialize};

use super::{ClickModel, Detail, History, Settings};
use crate::archive::{Archive, Parts, sound};
use crate::data::{Classes, Inputs};
use crate::error::Result;
use crate::features::Schema;
use crate::metrics::Loss;

/// The part of a click model that is saved as JSON.
#[derive(Deserialize, Serialize)]
pub struct Fitted {
    inputs: Inputs,
    schema: Schema,
    history: History,
}

impl ClickModel {
    pub fn save<'a>(&'a self, parts: &mut Parts<'a>, detail: Detail) -> Result<Fitted> {
        let detail = if self.compact { Detail::Compact } else { detail };
        self.learner.save(parts, detail)?;
        self.classes.save(parts)?;
        parts.put("counters", vec![self.rows_seen as u64, self.passes, (detail == Detail::Compact).into()]);
        parts.put("loss", vec![self.progressive.sum, self.progressive.weight]);
        Ok(Fitted { inputs: self.inputs.clone(), schema: self.schema.clone(), history: self.history.clone() })
    }

    pub fn load(settings: Settings, fitted: Fitted, archive: &Archive) -> Result<Self> {
        let Fitted { inputs, schema, history } = fitted;
        schema.check()?;
        inputs.check(&Vec::from_iter(schema.columns.iter().map(|column| column.name.clone())))?;
        sound("history", history.is_sound())?;
        let [rows_seen, passes, compact] = archive.take_array("counters", |count: u64| count < 1 << 62)?;
        let [sum, weight] = archive.take_array("loss", |sum: f64| sum >= 0.0)?;
        Ok(Self {
            learner: settings.recipe.load(&schema, &settings.shared, archive, compact > 0)?,
            classes: Classes::load(archive)?,
            settings,
            inputs,
            schema,
            history,
            rows_seen: rows_seen as usize,
            passes,
            progressive: Loss { sum, weight },
            compact: compact > 0,
        })
    }
}
