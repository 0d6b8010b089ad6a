//! FTRL's settings.

use serde::Serialize;

use super::crosses::Crosses;
use super::kernel::FtrlRates;
use super::model::Ftrl;
use super::table::SlotTable;
use crate::archive::Archive;
use crate::data::{Header, Table};
use crate::error::Result;
use crate::features::{ColumnKind, ColumnSpec, Encoding, KindOverrides, Schema};
use crate::predict::crosses::{check_count, named_crosses, read_crosses};
use crate::predict::gradient::{ScaledLoss, read_bins, read_rate};
use crate::predict::{Algorithm, Detail, ModelSpec, PredictorSettings, Schedule, Task, Trainer};
use crate::settings::{Arguments, Auto, Name, NamedArgument};

/// With `alpha="auto"`, about how many spreads of the labels a row's first step moves its score. More overshoots.
const AUTO_STEP: f64 = 0.45;

#[derive(Clone, Serialize)]
#[serde(rename_all = "lowercase")]
enum CrossChoice {
    Pairs,
    #[serde(untagged)]
    Named(Vec<Vec<Name>>),
}

#[derive(Serialize)]
pub struct FtrlAlgorithm {
    alpha: Auto<f64>,
    beta: f64,
    l1: f64,
    l2: f64,
    bits: u32,
    interactions: Option<CrossChoice>,
    bins: usize,
    #[serde(flatten)]
    schedule: Schedule,
}

pub fn settings(task: Task, arguments: &Arguments) -> Result<PredictorSettings> {
    let (kind, alpha, l1) = match task {
        Task::Classification => ("FTRL", Auto::Fixed(0.1), 1.0),
        Task::Regression => ("FTRLRegressor", Auto::Auto, 0.0),
    };
    let read_interactions =
        |given: NamedArgument| read_crosses(&given, "an interaction", CrossChoice::Pairs, CrossChoice::Named);
    PredictorSettings::read(kind, task, arguments, |reader| {
        Ok(FtrlAlgorithm {
            alpha: read_rate(reader, "alpha", alpha, 1e9)?,
            beta: reader.or("beta", 1.0).number(0.0, 1e12)?,
            l1: reader.or("l1", l1).number(0.0, 1e12)?,
            l2: reader.or("l2", 1.0).number(0.0, 1e12)?,
            bits: reader.or("bits", 24).whole(1, 1000)? as u32,
            interactions: reader.optional("interactions").map(read_interactions).transpose()?,
            bins: read_bins(reader)?,
            schedule: Schedule::ONE_PASS.read(reader)?,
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

impl FtrlAlgorithm {
    fn model(&self, spec: ModelSpec, table: SlotTable) -> Result<Ftrl> {
        let alpha = self.alpha.fixed().unwrap_or_else(|| spec.schema.rate_for(AUTO_STEP)) as f32;
        let rates = FtrlRates { alpha, beta: self.beta as f32, l1: self.l1 as f32, l2: self.l2 as f32 };
        Ok(Ftrl { rates, loss: ScaledLoss::new(spec.objective), crosses: Crosses::new(spec.schema)?, table })
    }

    pub fn blank(&self, spec: ModelSpec) -> Result<Ftrl> {
        self.model(spec, SlotTable::new(self.bits, 0)?)
    }
}

impl Algorithm for FtrlAlgorithm {
    fn schema(&self, overrides: &KindOverrides, header: &Header, first: &Table) -> Result<Schema> {
        let columns =
            Encoding::Binned { bins: self.bins, field_aware: false }.columns(overrides, header, first)?;
        let crosses = match &self.interactions {
            None => Vec::new(),
            Some(CrossChoice::Pairs) => all_pairs(&columns)?,
            Some(CrossChoice::Named(named)) => named_crosses(named, header)?,
        };
        Ok(Schema::new(columns, crosses))
    }

    fn start(&self, spec: ModelSpec) -> Result<Box<dyn Trainer>> {
        Ok(Box::new(self.blank(spec)?))
    }

    fn load(&self, spec: ModelSpec, archive: &Archive, detail: Detail) -> Result<Box<dyn Trainer>> {
        let is_compact = detail == Detail::Compact;
        let model = self.model(spec, SlotTable::load(archive, self.bits, is_compact)?)?;
        Ok(Box::new(if is_compact { Ftrl { rates: FtrlRates::COMPACT, ..model } } else { model }))
    }

    fn schedule(&self) -> Option<Schedule> {
        Some(self.schedule)
    }
}
