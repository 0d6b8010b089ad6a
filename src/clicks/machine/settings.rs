//! The settings of FM and FFM.

use serde::Serialize;

use super::{Machine, Method};
use crate::archive::Archive;
use crate::clicks::settings::{Shared, read_bins};
use crate::clicks::stopping::Schedule;
use crate::clicks::{Learner, Recipe, Settings};
use crate::data::{Header, Table};
use crate::error::Result;
use crate::features::{Choice, Roles, Schema};
use crate::runtime::Job;
use crate::settings::Arguments;

#[derive(Serialize)]
struct MachineRecipe {
    #[serde(skip)]
    field_aware: bool,
    factors: usize,
    learning_rate: f64,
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
    learning_rate: f64,
    l2: f64,
}

fn read(kind: Kind, arguments: &Arguments) -> Result<Settings> {
    Settings::read(kind.name, arguments, |given| {
        Ok(MachineRecipe {
            field_aware: kind.field_aware,
            factors: given.or("factors", kind.factors).whole(1, 10u64.pow(15))? as usize,
            learning_rate: given.or("learning_rate", kind.learning_rate).number(1e-12, 1e6)?,
            l2: given.or("l2", kind.l2).number(0.0, 1e6)?,
            linear: given.or("linear", true).flag()?,
            min_count: given.or("min_count", 1).count()?,
            batch_size: given.or("batch_size", 256).count()?,
            bins: read_bins(given)?,
            schedule: Schedule::read(given, 20, true)?,
        })
    })
}

pub fn fm_settings(arguments: &Arguments) -> Result<Settings> {
    read(Kind { name: "FM", field_aware: false, factors: 8, learning_rate: 0.05, l2: 1e-2 }, arguments)
}

pub fn ffm_settings(arguments: &Arguments) -> Result<Settings> {
    read(Kind { name: "FFM", field_aware: true, factors: 4, learning_rate: 0.1, l2: 2e-5 }, arguments)
}

impl MachineRecipe {
    fn method(&self) -> Method {
        Method {
            field_aware: self.field_aware,
            factors: self.factors,
            learning_rate: self.learning_rate as f32,
            l2: self.l2 as f32,
            linear: self.linear,
            min_count: self.min_count as u32,
            batch_size: self.batch_size,
        }
    }
}

impl Recipe for MachineRecipe {
    fn schema(&self, roles: &Roles, header: &Header, first: &Table, job: &Job) -> Result<Schema> {
        let choice = Choice { bins: self.bins, field_aware: self.field_aware };
        Ok(Schema { columns: choice.columns(roles, header, first, job)?, crosses: Vec::new() })
    }

    fn start(&self, schema: &Schema, shared: &Shared) -> Result<Box<dyn Learner>> {
        Ok(Box::new(Machine::new(self.method(), schema.fields(), shared.seed)?))
    }

    fn load(
        &self,
        schema: &Schema,
        shared: &Shared,
        archive: &Archive,
        compact: bool,
    ) -> Result<Box<dyn Learner>> {
        Ok(Box::new(Machine::load(self.method(), schema.fields(), shared.seed, archive, compact)?))
    }

    fn schedule(&self) -> Schedule {
        self.schedule
    }

    fn validation_share(&self) -> f32 {
        0.1
    }
}
