//! The settings of FM and FFM.

use serde::Serialize;

use super::{Machine, Method};
use crate::archive::Archive;
use crate::data::{Header, Table};
use crate::error::Result;
use crate::features::{Encoding, KindOverrides, Schema};
use crate::predict::settings::{CommonSettings, read_bins, read_rate};
use crate::predict::stopping::Schedule;
use crate::predict::{Objective, Algorithm, Scorer, PredictorSettings, Task};
use crate::runtime::Job;
use crate::settings::{Arguments, Auto};

#[derive(Serialize)]
struct MachineRecipe {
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

/// What differs between the two kinds.
struct Kind {
    name: &'static str,
    field_aware: bool,
    factors: usize,
    learning_rate: Auto<f64>,
    l2: f64,
}

fn read(kind: Kind, task: Task, arguments: &Arguments) -> Result<PredictorSettings> {
    PredictorSettings::read(kind.name, task, arguments, |given| {
        Ok(MachineRecipe {
            field_aware: kind.field_aware,
            factors: given.or("factors", kind.factors).whole(1, 10u64.pow(15))? as usize,
            learning_rate: read_rate(given, "learning_rate", kind.learning_rate, 1e6)?,
            l2: given.or("l2", kind.l2).number(0.0, 1e6)?,
            linear: given.or("linear", true).flag()?,
            min_count: given.or("min_count", 1).count()?,
            batch_size: given.or("batch_size", 256).count()?,
            bins: read_bins(given)?,
            schedule: Schedule::read(given, 20, true)?,
        })
    })
}

pub fn fm_settings(task: Task, arguments: &Arguments) -> Result<PredictorSettings> {
    let learning_rate = if task == Task::Classification { Auto::Fixed(0.05) } else { Auto::Auto };
    let name = if task == Task::Classification { "FM" } else { "FMRegressor" };
    read(Kind { name, field_aware: false, factors: 8, learning_rate, l2: 1e-2 }, task, arguments)
}

pub fn ffm_settings(task: Task, arguments: &Arguments) -> Result<PredictorSettings> {
    let name = if task == Task::Classification { "FFM" } else { "FFMRegressor" };
    read(
        Kind { name, field_aware: true, factors: 4, learning_rate: Auto::Fixed(0.1), l2: 2e-5 },
        task,
        arguments,
    )
}

impl MachineRecipe {
    fn method(&self, schema: &Schema, objective: Objective) -> Method {
        Method {
            objective,
            field_aware: self.field_aware,
            factors: self.factors,
            learning_rate: self.learning_rate.fixed().unwrap_or_else(|| schema.rate_for(0.22)) as f32,
            l2: self.l2 as f32,
            linear: self.linear,
            min_count: self.min_count as u32,
            batch_size: self.batch_size,
        }
    }
}

impl Algorithm for MachineRecipe {
    fn schema(&self, roles: &KindOverrides, header: &Header, first: &Table, _: &Job) -> Result<Schema> {
        let encoding = Encoding::Binned { bins: self.bins, field_aware: self.field_aware };
        Ok(Schema::new(encoding.columns(roles, header, first)?, Vec::new()))
    }

    fn start(&self, schema: &Schema, shared: &CommonSettings, objective: Objective) -> Result<Box<dyn Scorer>> {
        Ok(Box::new(Machine::new(self.method(schema, objective), schema.fields(), shared.seed)?))
    }

    fn load(
        &self,
        schema: &Schema,
        shared: &CommonSettings,
        objective: Objective,
        archive: &Archive,
        compact: bool,
    ) -> Result<Box<dyn Scorer>> {
        Ok(Box::new(Machine::load(
            self.method(schema, objective),
            schema.fields(),
            shared.seed,
            archive,
            compact,
        )?))
    }

    fn schedule(&self) -> Schedule {
        self.schedule
    }

    fn validation_share(&self) -> f32 {
        0.1
    }
}
