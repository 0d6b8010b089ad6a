//! The settings of `Effects`, which are also those of `BoostedEffects`.

use std::sync::Arc;

use serde::Serialize;

use super::config::EffectsConfig;
use super::posterior::Posterior;
use super::training::EffectsTrainer;
use super::updating::UpdateState;
use crate::archive::{Archive, sound};
use crate::data::{Header, Table};
use crate::error::Result;
use crate::features::{Encoding, KindOverrides, Schema};
use crate::predict::crosses::{named_crosses, read_crosses};
use crate::predict::scorer::{Detail, Scorer};
use crate::predict::settings::{Algorithm, ClusterStart, ModelSpec, PredictorSettings, Task};
use crate::predict::trainer::Trainer;
use crate::settings::{Argument, Arguments, Auto, Name, Reader};

#[derive(Serialize)]
pub struct EffectsAlgorithm {
    crosses: Option<Auto<Vec<Vec<Name>>>>,
}

pub fn settings(arguments: &Arguments) -> Result<PredictorSettings> {
    PredictorSettings::read("Effects", Task::Classification, arguments, EffectsAlgorithm::read)
}

impl EffectsAlgorithm {
    pub fn read<'a>(reader: &'a Reader<'a>) -> Result<Self> {
        let crosses = reader.or("crosses", "auto");
        let crosses = match *crosses.value {
            Argument::None => None,
            _ => Some(read_crosses(&crosses, "a cross", Auto::Auto, Auto::Fixed)?),
        };
        Ok(Self { crosses })
    }

    pub fn config(&self, ModelSpec { schema, common, .. }: ModelSpec) -> Result<EffectsConfig> {
        sound("crosses", schema.crosses.iter().flatten().all(|&column| column < schema.columns.len()))?;
        Ok(EffectsConfig {
            loss: common.loss,
            fields: schema.field_infos(),
            crosses: schema.crosses.clone(),
            searches_crosses: self.crosses == Some(Auto::Auto),
            is_open_ended: schema.is_open_ended,
            id_bits: schema.id_bits,
            negative_rate: common.negative_rate as f32,
            seed: common.seed,
        })
    }
}

impl Algorithm for EffectsAlgorithm {
    fn schema(&self, overrides: &KindOverrides, header: &Header, first: &Table) -> Result<Schema> {
        let columns = Encoding::Continuous.columns(overrides, header, first)?;
        let named = self.crosses.clone().and_then(Auto::fixed).unwrap_or_default();
        Ok(Schema::new(columns, named_crosses(&named, header)?))
    }

    fn start(&self, spec: ModelSpec) -> Result<Box<dyn Trainer>> {
        Ok(Box::new(EffectsTrainer {
            posterior: Posterior::new(self.config(spec)?),
            updates: UpdateState::default(),
        }))
    }

    fn load(&self, spec: ModelSpec, archive: &Archive) -> Result<Box<dyn Trainer>> {
        let posterior = Posterior::load(self.config(spec)?, archive, Detail::Full)?;
        Ok(Box::new(EffectsTrainer { updates: UpdateState::load(archive, &posterior)?, posterior }))
    }

    fn load_compact(&self, spec: ModelSpec, archive: &Archive) -> Result<Arc<dyn Scorer>> {
        Ok(Arc::new(Posterior::load(self.config(spec)?, archive, Detail::Compact)?))
    }

    fn cluster_start(&self) -> ClusterStart {
        ClusterStart::OneWorker
    }
}
