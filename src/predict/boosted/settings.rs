//! `BoostedEffects` has the settings and the schema of `Effects`.

use std::sync::Arc;

use serde::Serialize;

use super::model::BoostedEffects;
use crate::archive::Archive;
use crate::data::{Header, Table};
use crate::error::Result;
use crate::features::{KindOverrides, Schema};
use crate::predict::effects::posterior::Posterior;
use crate::predict::effects::settings::EffectsAlgorithm;
use crate::predict::scorer::Scorer;
use crate::predict::settings::{Algorithm, ModelSpec, PredictorSettings, Task};
use crate::predict::trainer::Trainer;
use crate::settings::Arguments;

#[derive(Serialize)]
struct BoostedAlgorithm(EffectsAlgorithm);

pub fn settings(arguments: &Arguments) -> Result<PredictorSettings> {
    PredictorSettings::read("BoostedEffects", Task::Classification, arguments, |reader| {
        EffectsAlgorithm::read(reader).map(BoostedAlgorithm)
    })
}

impl Algorithm for BoostedAlgorithm {
    fn schema(&self, overrides: &KindOverrides, header: &Header, first: &Table) -> Result<Schema> {
        self.0.schema(overrides, header, first)
    }

    fn start(&self, spec: ModelSpec) -> Result<Box<dyn Trainer>> {
        Ok(Box::new(BoostedEffects::without_trees(Posterior::new(self.0.config(spec)?))))
    }

    fn load(&self, spec: ModelSpec, archive: &Archive) -> Result<Box<dyn Trainer>> {
        Ok(Box::new(BoostedEffects::load(self.0.config(spec)?, archive)?))
    }

    fn load_compact(&self, spec: ModelSpec, archive: &Archive) -> Result<Arc<dyn Scorer>> {
        Ok(Arc::new(BoostedEffects::load(self.0.config(spec)?, archive)?))
    }
}
