//! The settings of `Effects` and `BoostedEffects`.

use serde::Serialize;

use super::boosted::BoostedEffects;
use super::model::Effects;
use super::plan::Plan;
use super::posterior::Posterior;
use super::training::EffectsTrainer;
use crate::archive::{Archive, sound};
use crate::data::{Header, Table};
use crate::error::Result;
use crate::features::{Encoding, KindOverrides, Schema};
use crate::predict::settings::{CommonSettings, Task, named_crosses, read_crosses};
use crate::predict::stopping::{Metric, Schedule};
use crate::predict::trainer::Trainer;
use crate::predict::{Objective, Algorithm, Scorer, PredictorSettings};
use crate::runtime::Job;
use crate::settings::{Argument, Arguments, Auto, Name};

#[derive(Serialize)]
struct EffectsRecipe {
    crosses: Option<Auto<Vec<Vec<Name>>>>,
    #[serde(skip)]
    is_boosted: bool,
}

fn read(kind: &'static str, is_boosted: bool, arguments: &Arguments) -> Result<PredictorSettings> {
    PredictorSettings::read(kind, Task::Classification, arguments, |given| {
        let crosses = given.or("crosses", "auto");
        let crosses = match *crosses.value {
            Argument::None => None,
            _ => Some(read_crosses(&crosses, "a cross", Auto::Auto, Auto::Fixed)?),
        };
        Ok(EffectsRecipe { crosses, is_boosted })
    })
}

pub fn settings(arguments: &Arguments) -> Result<PredictorSettings> {
    read("Effects", false, arguments)
}

pub fn boosted_settings(arguments: &Arguments) -> Result<PredictorSettings> {
    read("BoostedEffects", true, arguments)
}

impl EffectsRecipe {
    fn plan(&self, schema: &Schema, shared: &CommonSettings) -> Result<Plan> {
        sound("crosses", schema.crosses.iter().flatten().all(|&column| column < schema.columns.len()))?;
        Ok(Plan {
            fields: schema.field_infos(),
            crosses: schema.crosses.clone(),
            is_open_ended: schema.is_open_ended,
            id_bits: schema.id_bits,
            searches: self.crosses == Some(Auto::Auto),
            negative_rate: shared.negative_rate as f32,
            seed: shared.seed,
        })
    }
}

impl Algorithm for EffectsRecipe {
    fn schema(&self, roles: &KindOverrides, header: &Header, first: &Table, _: &Job) -> Result<Schema> {
        let columns = Encoding::Continuous.columns(roles, header, first)?;
        let named = self.crosses.clone().and_then(Auto::fixed).unwrap_or_default();
        Ok(Schema::new(columns, named_crosses(&named, header)?))
    }

    fn start(&self, schema: &Schema, shared: &CommonSettings, _: Objective) -> Result<Box<dyn Scorer>> {
        let posterior = Posterior::new(self.plan(schema, shared)?);
        Ok(if self.is_boosted {
            Box::new(BoostedEffects::new(posterior))
        } else {
            Box::new(Effects::new(posterior))
        })
    }

    fn load(
        &self,
        schema: &Schema,
        shared: &CommonSettings,
        _: Objective,
        archive: &Archive,
        compact: bool,
    ) -> Result<Box<dyn Scorer>> {
        let posterior = Posterior::load(self.plan(schema, shared)?, archive, compact || self.is_boosted)?;
        Ok(if self.is_boosted {
            Box::new(BoostedEffects::load(posterior, archive)?)
        } else {
            Box::new(Effects::load(posterior, archive)?)
        })
    }

    fn schedule(&self) -> Schedule {
        Schedule { epochs: 1, shuffle: false, metric: Metric::LogLoss, patience: 1 }
    }

    fn validation_share(&self) -> f32 {
        0.0
    }

    fn trainer(&self, on_disk: bool) -> Result<Box<dyn Trainer>> {
        Ok(Box::new(EffectsTrainer::new(on_disk && !self.is_boosted)))
    }

    fn needs_all_rows(&self) -> bool {
        true
    }
}
