//! The settings of `Effects` and `BoostedEffects`.

use std::sync::Arc;

use serde::Serialize;

use super::boosted::BoostedEffects;
use super::model::Effects;
use super::plan::Plan;
use super::posterior::Posterior;
use crate::archive::{Archive, sound};
use crate::data::{Header, Table};
use crate::error::Result;
use crate::features::{Encoding, KindOverrides, Schema};
use crate::predict::crosses::{named_crosses, read_crosses};
use crate::predict::settings::{ClusterStart, ModelSpec, Task};
use crate::predict::{Algorithm, PredictorSettings, Scorer, Trainer};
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
    fn plan(&self, ModelSpec { schema, common: shared, .. }: ModelSpec) -> Result<Plan> {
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
    fn schema(&self, roles: &KindOverrides, header: &Header, first: &Table) -> Result<Schema> {
        let columns = Encoding::Continuous.columns(roles, header, first)?;
        let named = self.crosses.clone().and_then(Auto::fixed).unwrap_or_default();
        Ok(Schema::new(columns, named_crosses(&named, header)?))
    }

    fn start(&self, spec: ModelSpec) -> Result<Box<dyn Trainer>> {
        let posterior = Posterior::new(self.plan(spec)?);
        Ok(if self.is_boosted {
            Box::new(BoostedEffects::new(posterior))
        } else {
            Box::new(Effects::new(posterior))
        })
    }

    fn load(&self, spec: ModelSpec, archive: &Archive) -> Result<Box<dyn Trainer>> {
        let posterior = Posterior::load(self.plan(spec)?, archive, self.is_boosted)?;
        Ok(if self.is_boosted {
            Box::new(BoostedEffects::load(posterior, archive)?)
        } else {
            Box::new(Effects::load(posterior, archive)?)
        })
    }

    fn load_compact(&self, spec: ModelSpec, archive: &Archive) -> Result<Arc<dyn Scorer>> {
        let posterior = Posterior::load(self.plan(spec)?, archive, true)?;
        Ok(if self.is_boosted {
            Arc::new(BoostedEffects::load(posterior, archive)?)
        } else {
            Arc::new(Effects::new(posterior))
        })
    }

    fn cluster_start(&self) -> ClusterStart {
        ClusterStart::OneWorker
    }
}
