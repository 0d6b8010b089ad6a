//! A [`SinglePredictor`] in a file.

use serde::{Deserialize, Serialize};

use super::model::{Parameters, SinglePredictor};
use super::moments::Moments;
use super::objective::Objective;
use super::preparation::{Setup, WeightSums};
use super::scorer::Detail;
use super::settings::PredictorSettings;
use super::stopping::TrainingHistory;
use crate::archive::{Archive, Parts, sound};
use crate::data::{Classes, Inputs};
use crate::error::Result;
use crate::features::Schema;
use crate::loss::MeanLoss;

/// The part that is saved as JSON.
#[derive(Deserialize, Serialize)]
pub struct PredictorManifest {
    inputs: Inputs,
    schema: Schema,
    objective: Objective,
    history: TrainingHistory,
    weight_sums: WeightSums,
    moments: Option<Moments>,
}

impl SinglePredictor {
    pub fn save<'a>(&'a self, parts: &mut Parts<'a>, detail: Detail) -> Result<PredictorManifest> {
        let is_compact = match &self.parameters {
            Parameters::Trainable(trainer) if detail != Detail::Compact => {
                trainer.save(parts, detail).map(|()| false)?
            }
            _ => self.scorer().save(parts, Detail::Compact).map(|()| true)?,
        };
        let setup = &self.setup;
        setup.classes.iter().try_for_each(|classes| classes.save(parts))?;
        parts.put("counters", vec![self.rows_seen as u64, self.passes, is_compact.into()]);
        parts.put("loss", vec![self.progressive.sum, self.progressive.weight]);
        Ok(PredictorManifest {
            inputs: setup.inputs.clone(),
            schema: if is_compact { setup.schema.settled() } else { setup.schema.clone() },
            objective: setup.objective,
            history: self.history.clone(),
            weight_sums: setup.weight_sums,
            moments: setup.moments,
        })
    }

    pub fn load(settings: PredictorSettings, manifest: PredictorManifest, archive: &Archive) -> Result<Self> {
        let PredictorManifest { inputs, schema, objective, history, weight_sums, moments } = manifest;
        let has_classes = objective.loss.has_classes();
        schema.check()?;
        inputs.check(&Vec::from_iter(schema.columns.iter().map(|column| column.name.clone())))?;
        sound("objective", objective.is_sound() && objective.loss == settings.common.loss)?;
        sound("history", history.is_sound())?;
        sound("weight_sums", weight_sums.is_sound())?;
        sound("moments", moments.is_none_or(|moments| moments.is_sound() && !has_classes))?;
        let [rows_seen, passes, compact] = archive.take_array("counters", |count: u64| count < 1 << 62)?;
        let [sum, weight] = archive.take_array("loss", f64::is_finite)?;
        let classes = has_classes.then(|| Classes::load(archive)).transpose()?;
        let setup = Setup { settings, inputs, classes, schema, objective, weight_sums, moments };
        let parameters = match compact {
            0 => Parameters::Trainable(setup.load(archive)?),
            _ => Parameters::Compact(setup.settings.algorithm.load_compact(setup.spec(), archive)?),
        };
        let progressive = MeanLoss { sum, weight };
        Ok(Self { setup, parameters, history, rows_seen: rows_seen as usize, passes, progressive })
    }
}
