//! FTRL's settings.

use serde::Serialize;

use super::kernel::Rates;
use super::{Crosses, Ftrl};
use crate::archive::Archive;
use crate::data::{Header, Table};
use crate::error::Result;
use crate::features::{ColumnKind, ColumnSpec, Encoding, KindOverrides, Schema};
use crate::predict::settings::{CommonSettings, check_count, named_crosses, read_bins, read_crosses, read_rate};
use crate::predict::stopping::Schedule;
use crate::predict::{Objective, Algorithm, Scorer, PredictorSettings, Task};
use crate::runtime::Job;
use crate::settings::{Arguments, Auto, Name, NamedArgument};

#[derive(Clone, Serialize)]
#[serde(rename_all = "lowercase")]
enum Interactions {
    Pairs,
    #[serde(untagged)]
    Named(Vec<Vec<Name>>),
}

#[derive(Serialize)]
pub(super) struct FtrlRecipe {
    alpha: Auto<f64>,
    beta: f64,
    l1: f64,
    l2: f64,
    bits: u32,
    interactions: Option<Interactions>,
    bins: usize,
    #[serde(flatten)]
    schedule: Schedule,
}

pub fn settings(task: Task, arguments: &Arguments) -> Result<PredictorSettings> {
    let read_interactions = |given: NamedArgument| {
        read_crosses(&given, "an interaction", Interactions::Pairs, Interactions::Named)
    };
    let kind = if task == Task::Classification { "FTRL" } else { "FTRLRegressor" };
    PredictorSettings::read(kind, task, arguments, |given| {
        Ok(FtrlRecipe {
            alpha: read_rate(
                given,
                "alpha",
                if task == Task::Classification { Auto::Fixed(0.1) } else { Auto::Auto },
                1e9,
            )?,
            beta: given.or("beta", 1.0).number(0.0, 1e12)?,
            l1: given.or("l1", if task == Task::Classification { 1.0 } else { 0.0 }).number(0.0, 1e12)?,
            l2: given.or("l2", 1.0).number(0.0, 1e12)?,
            bits: given.or("bits", 24).whole(1, 1000)? as u32,
            interactions: given.optional("interactions").map(read_interactions).transpose()?,
            bins: read_bins(given)?,
            schedule: Schedule::read(given, 1, false)?,
        })
    })
}

fn all_pairs(columns: &[ColumnSpec]) -> Result<Vec<Vec<usize>>> {
    let count = columns.len();
    check_count(count * (count - 1) / 2)?;
    let between = (0..count).flat_map(|left| (left + 1..count).map(move |right| vec![left, right]));
    // A sparse column stands for many, so it is crossed with itself too.
    let sparse = (0..count).filter(|&place| matches!(columns[place].kind, ColumnKind::Sparse));
    Ok(between.chain(sparse.map(|place| vec![place, place])).collect())
}

impl FtrlRecipe {
    fn rates(&self, schema: &Schema) -> Rates {
        let alpha = self.alpha.fixed().unwrap_or_else(|| schema.rate_for(0.45));
        Rates { alpha: alpha as f32, beta: self.beta as f32, l1: self.l1 as f32, l2: self.l2 as f32 }
    }

    pub(super) fn blank(&self, schema: &Schema, objective: Objective) -> Result<Ftrl> {
        Ftrl::new(self.rates(schema), objective, self.bits, Crosses::new(schema)?)
    }
}

impl Algorithm for FtrlRecipe {
    fn schema(&self, roles: &KindOverrides, header: &Header, first: &Table, _: &Job) -> Result<Schema> {
        let columns =
            Encoding::Binned { bins: self.bins, field_aware: false }.columns(roles, header, first)?;
        let crosses = match &self.interactions {
            None => Vec::new(),
            Some(Interactions::Pairs) => all_pairs(&columns)?,
            Some(Interactions::Named(named)) => named_crosses(named, header)?,
        };
        Ok(Schema::new(columns, crosses))
    }

    fn start(&self, schema: &Schema, _: &CommonSettings, objective: Objective) -> Result<Box<dyn Scorer>> {
        Ok(Box::new(self.blank(schema, objective)?))
    }

    fn load(
        &self,
        schema: &Schema,
        _: &CommonSettings,
        objective: Objective,
        archive: &Archive,
        compact: bool,
    ) -> Result<Box<dyn Scorer>> {
        let rates = (!compact).then(|| self.rates(schema));
        Ok(Box::new(Ftrl::load(archive, rates, objective, self.bits, Crosses::new(schema)?)?))
    }

    fn schedule(&self) -> Schedule {
        self.schedule
    }

    fn validation_share(&self) -> f32 {
        0.0
    }
}
