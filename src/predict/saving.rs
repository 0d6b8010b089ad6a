//! A click model in a file.

use serde::{Deserialize, Serialize};

use super::moments::Moments;
use super::weighing::WeightSums;
use super::{SinglePredictor, Detail, History, Objective, PredictorSettings};
use crate::archive::{Archive, Parts, sound};
use crate::data::{Classes, Inputs};
use crate::error::Result;
use crate::features::Schema;
use crate::loss::{Loss, MeanLoss};

/// The part of a click model that is saved as JSON.
#[derive(Deserialize, Serialize)]
pub struct Fitted {
    inputs: Inputs,
    schema: Schema,
    objective: Objective,
    history: History,
    weight_sums: WeightSums,
    moments: Option<Moments>,
}

impl SinglePredictor {
    pub fn save<'a>(&'a self, parts: &mut Parts<'a>, detail: Detail) -> Result<Fitted> {
        let detail = if self.compact { Detail::Compact } else { detail };
        self.scorer.save(parts, detail)?;
        self.classes.iter().try_for_each(|classes| classes.save(parts))?;
        parts.put("counters", vec![self.rows_seen as u64, self.passes, (detail == Detail::Compact).into()]);
        parts.put("loss", vec![self.progressive.sum, self.progressive.weight]);
        Ok(Fitted {
            inputs: self.inputs.clone(),
            schema: if detail == Detail::Compact { self.schema.settled() } else { self.schema.clone() },
            objective: self.objective,
            history: self.history.clone(),
            weight_sums: self.weight_sums,
            moments: self.moments,
        })
    }

    pub fn load(settings: PredictorSettings, fitted: Fitted, archive: &Archive) -> Result<Self> {
        let Fitted { inputs, schema, objective, history, weight_sums, moments } = fitted;
        schema.check()?;
        inputs.check(&Vec::from_iter(schema.columns.iter().map(|column| column.name.clone())))?;
        sound("objective", objective.is_sound() && objective.link == settings.shared.loss)?;
        sound("history", history.is_sound())?;
        sound("weight_sums", weight_sums.is_sound())?;
        sound(
            "moments",
            moments.is_none_or(|moments| moments.is_sound() && objective.link != Loss::Logistic),
        )?;
        let [rows_seen, passes, compact] = archive.take_array("counters", |count: u64| count < 1 << 62)?;
        let [sum, weight] = archive.take_array("loss", f64::is_finite)?;
        Ok(Self {
            scorer: settings.recipe.load(&schema, &settings.shared, objective, archive, compact > 0)?,
            classes: (objective.link == Loss::Logistic).then(|| Classes::load(archive)).transpose()?,
            objective,
            settings,
            inputs,
            schema,
            history,
            weight_sums,
            moments,
            rows_seen: rows_seen as usize,
            passes,
            progressive: MeanLoss { sum, weight },
            compact: compact > 0,
        })
    }
}
