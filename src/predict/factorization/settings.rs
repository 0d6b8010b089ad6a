//! The settings of FM and FFM.

use std::sync::Arc;

use serde::Serialize;

use super::config::FmConfig;
use super::model::FactorizationMachine;
use crate::archive::Archive;
use crate::data::{Header, Table};
use crate::error::Result;
use crate::features::{Encoding, KindOverrides, Schema};
use crate::predict::gradient::{ScaledLoss, read_bins, read_rate};
use crate::predict::{
    Algorithm, ClusterStart, ModelSpec, PredictorSettings, Schedule, Scorer, Task, Trainer,
};
use crate::settings::{Arguments, Auto};

/// As FTRL's, for `learning_rate="auto"`. It is smaller, since the vectors move the score too.
const AUTO_STEP: f64 = 0.22;
/// They overfit within a few epochs, so they stop early on a tenth of the rows.
const SCHEDULE: Schedule =
    Schedule { epochs: 20, shuffle: true, validation_share: 0.1, ..Schedule::ONE_PASS };

#[derive(Serialize)]
struct FmAlgorithm {
    #[serde(skip)]
    field_aware: bool,
    factors: usize,
    learning_rate: Auto<f64>,
    l2: f64,
    linear: bool,
    min_count: usize,
    batch_size: usize,
    bins: usize,
    #[serde(flatten)]
    schedule: Schedule,
}

pub fn fm_settings(task: Task, arguments: &Arguments) -> Result<PredictorSettings> {
    read(false, task, arguments)
}

pub fn ffm_settings(task: Task, arguments: &Arguments) -> Result<PredictorSettings> {
    read(true, task, arguments)
}

fn read(field_aware: bool, task: Task, arguments: &Arguments) -> Result<PredictorSettings> {
    let (kind, learning_rate) = match (field_aware, task) {
        (false, Task::Classification) => ("FM", Auto::Fixed(0.05)),
        (false, Task::Regression) => ("FMRegressor", Auto::Auto),
        (true, Task::Classification) => ("FFM", Auto::Fixed(0.1)),
        (true, Task::Regression) => ("FFMRegressor", Auto::Fixed(0.1)),
    };
    let (factors, l2) = if field_aware { (4, 2e-5) } else { (8, 1e-2) };
    PredictorSettings::read(kind, task, arguments, |reader| {
        Ok(FmAlgorithm {
            field_aware,
            factors: reader.or("factors", factors).whole(1, 10u64.pow(15))? as usize,
            learning_rate: read_rate(reader, "learning_rate", learning_rate, 1e6)?,
            l2: reader.or("l2", l2).number(0.0, 1e6)?,
            linear: reader.or("linear", true).flag()?,
            min_count: reader.or("min_count", 1).count()?,
            batch_size: reader.or("batch_size", 256).count()?,
            bins: read_bins(reader)?,
            schedule: SCHEDULE.read(reader)?,
        })
    })
}

impl FmAlgorithm {
    fn config(&self, spec: ModelSpec) -> FmConfig {
        FmConfig {
            loss: ScaledLoss::new(spec.objective),
            field_aware: self.field_aware,
            factors: self.factors,
            learning_rate: self.learning_rate.fixed().unwrap_or_else(|| spec.schema.rate_for(AUTO_STEP))
                as f32,
            l2: self.l2 as f32,
            linear: self.linear,
            min_count: self.min_count as u32,
            batch_size: self.batch_size,
            seed: spec.common.seed,
        }
    }
}

impl Algorithm for FmAlgorithm {
    fn schema(&self, overrides: &KindOverrides, header: &Header, first: &Table) -> Result<Schema> {
        let encoding = Encoding::Binned { bins: self.bins, field_aware: self.field_aware };
        Ok(Schema::new(encoding.columns(overrides, header, first)?, Vec::new()))
    }

    fn start(&self, spec: ModelSpec) -> Result<Box<dyn Trainer>> {
        Ok(Box::new(FactorizationMachine::new(self.config(spec), spec.schema.fields())?))
    }

    fn load(&self, spec: ModelSpec, archive: &Archive) -> Result<Box<dyn Trainer>> {
        Ok(Box::new(FactorizationMachine::load(self.config(spec), spec.schema.fields(), archive, false)?))
    }

    fn load_compact(&self, spec: ModelSpec, archive: &Archive) -> Result<Arc<dyn Scorer>> {
        Ok(Arc::new(FactorizationMachine::load(self.config(spec), spec.schema.fields(), archive, true)?))
    }

    fn schedule(&self) -> Option<Schedule> {
        Some(self.schedule)
    }

    fn cluster_start(&self) -> ClusterStart {
        ClusterStart::CountValues
    }
}
