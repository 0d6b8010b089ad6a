//! The settings of FM and FFM.

use super::{FactorizationMachine, FmConfig};
use crate::archive::Archive;
use crate::data::{Header, Table};
use crate::error::Result;
use crate::features::{Encoding, KindOverrides, Schema};
use crate::predict::gradient::{read_bins, read_rate};
use crate::predict::{Algorithm, Detail, ModelSpec, PredictorSettings, Schedule, Task, Trainer};
use crate::settings::{Arguments, Auto};

/// They overfit within a few epochs, so they stop early on a tenth of the rows.
const SCHEDULE: Schedule =
    Schedule { epochs: 20, shuffle: true, validation_share: 0.1, ..Schedule::ONE_PASS };

/// `kind` is FM, FFM, FMRegressor or FFMRegressor.
pub fn settings(kind: &'static str, arguments: &Arguments) -> Result<PredictorSettings> {
    let task = if kind.ends_with("Regressor") { Task::Regression } else { Task::Classification };
    let field_aware = kind.starts_with("FFM");
    let learning_rate = match kind {
        "FM" => Auto::Fixed(0.05),
        "FMRegressor" => Auto::Auto,
        _ => Auto::Fixed(0.1),
    };
    let (factors, l2) = if field_aware { (4, 2e-5) } else { (8, 1e-2) };
    PredictorSettings::read(kind, task, arguments, |reader| {
        Ok(FmConfig {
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

impl Algorithm for FmConfig {
    fn schema(&self, overrides: &KindOverrides, header: &Header, first: &Table) -> Result<Schema> {
        let encoding = Encoding::Binned { bins: self.bins, field_aware: self.field_aware };
        Ok(Schema::new(encoding.columns(overrides, header, first)?, Vec::new()))
    }

    fn start(&self, spec: ModelSpec) -> Result<Box<dyn Trainer>> {
        Ok(Box::new(FactorizationMachine::new(*self, spec)?))
    }

    fn load(&self, spec: ModelSpec, archive: &Archive, detail: Detail) -> Result<Box<dyn Trainer>> {
        Ok(Box::new(FactorizationMachine::load(*self, spec, archive, detail)?))
    }

    fn schedule(&self) -> Option<Schedule> {
        Some(self.schedule)
    }

    fn needs_scan(&self) -> bool {
        true
    }
}
