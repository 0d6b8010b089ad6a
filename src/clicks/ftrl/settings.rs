//! FTRL's settings.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::kernel::Rates;
use super::{Crosses, Ftrl};
use crate::archive::Archive;
use crate::clicks::settings::read_bins;
use crate::clicks::stopping::Schedule;
use crate::clicks::{Learner, Recipe, Settings};
use crate::data::{Header, Table};
use crate::error::{Result, counted, ensure, invalid};
use crate::features::{Choice, Field, Kind, Roles, Schema};
use crate::runtime::Job;
use crate::settings::{Argument, Arguments, Given, Name};

const MAX_CROSSES: usize = 100_000;

#[derive(Clone, Serialize)]
#[serde(rename_all = "lowercase")]
enum Interactions {
    Pairs,
    #[serde(untagged)]
    Named(Vec<Vec<Name>>),
}

#[derive(Serialize)]
pub(super) struct FtrlRecipe {
    alpha: f64,
    beta: f64,
    l1: f64,
    l2: f64,
    bits: u32,
    interactions: Option<Interactions>,
    bins: usize,
    #[serde(flatten)]
    schedule: Schedule,
}

fn read_interactions(given: Given) -> Result<Interactions> {
    if let Argument::Text(_) = *given.value {
        return given
            .part("interactions, unless it is a list of lists,", &given.value)
            .choice(&[Interactions::Pairs]);
    }
    let crosses = given.each("an interaction", |cross| cross.names())?;
    ensure!(
        crosses.iter().all(|cross| cross.len() >= 2),
        "interactions must be lists of two or more columns, as [['a', 'b']], not {}",
        given.value
    );
    Ok(Interactions::Named(crosses))
}

pub fn settings(arguments: &Arguments) -> Result<Settings> {
    Settings::read("FTRL", arguments, |given| {
        Ok(FtrlRecipe {
            alpha: given.or("alpha", 0.1).number(1e-12, 1e9)?,
            beta: given.or("beta", 1.0).number(0.0, 1e12)?,
            l1: given.or("l1", 1.0).number(0.0, 1e12)?,
            l2: given.or("l2", 1.0).number(0.0, 1e12)?,
            bits: given.or("bits", 24).whole(1, 1000)? as u32,
            interactions: given.optional("interactions").map(read_interactions).transpose()?,
            bins: read_bins(given)?,
            schedule: Schedule::read(given, 1, false)?,
        })
    })
}

fn check_count(crosses: usize) -> Result<()> {
    ensure!(
        crosses <= MAX_CROSSES,
        "interactions makes {} crosses, whose weights would need {} MiB of memory for every row with new \
         values; the most is {}, so name fewer, or use FM",
        counted(crosses),
        counted((crosses * 8).div_ceil(1 << 20)),
        counted(MAX_CROSSES)
    );
    Ok(())
}

fn all_pairs(columns: &[Field]) -> Result<Vec<Vec<usize>>> {
    let count = columns.len();
    check_count(count * (count - 1) / 2)?;
    let between = (0..count).flat_map(|left| (left + 1..count).map(move |right| vec![left, right]));
    // A sparse column stands for many, so it is crossed with itself too.
    let sparse = (0..count).filter(|&place| matches!(columns[place].kind, Kind::Sparse));
    Ok(between.chain(sparse.map(|place| vec![place, place])).collect())
}

fn named_crosses(named: &[Vec<Name>], header: &Header) -> Result<Vec<Vec<usize>>> {
    check_count(named.len())?;
    let places: HashMap<&String, usize> = header.features.iter().zip(0..).collect();
    let place = |name: &Name| {
        let name = header.resolve(name)?;
        let no_feature =
            || invalid!("column '{name}' is the label or the weight, so it cannot be in an interaction");
        places.get(&name).copied().ok_or_else(no_feature)
    };
    let mut crosses: Vec<Vec<usize>> =
        named.iter().map(|cross| cross.iter().map(place).collect()).collect::<Result<_>>()?;
    let mut seen = HashSet::new();
    crosses.retain(|cross| seen.insert(cross.clone()));
    Ok(crosses)
}

impl FtrlRecipe {
    fn rates(&self) -> Rates {
        Rates { alpha: self.alpha as f32, beta: self.beta as f32, l1: self.l1 as f32, l2: self.l2 as f32 }
    }

    pub(super) fn blank(&self, schema: &Schema) -> Result<Ftrl> {
        Ftrl::new(self.rates(), self.bits, Crosses::new(schema)?)
    }
}

impl Recipe for FtrlRecipe {
    fn schema(&self, roles: &Roles, header: &Header, first: &Table, job: &Job) -> Result<Schema> {
        let columns = Choice { bins: self.bins, field_aware: false }.columns(roles, header, first, job)?;
        let crosses = match &self.interactions {
            None => Vec::new(),
            Some(Interactions::Pairs) => all_pairs(&columns)?,
            Some(Interactions::Named(named)) => named_crosses(named, header)?,
        };
        Ok(Schema { columns, crosses })
    }

    fn start(&self, schema: &Schema, _seed: u64) -> Result<Box<dyn Learner>> {
        Ok(Box::new(self.blank(schema)?))
    }

    fn load(
        &self,
        schema: &Schema,
        _seed: u64,
        archive: &Archive,
        compact: bool,
    ) -> Result<Box<dyn Learner>> {
        if compact {
            return Ok(Box::new(Ftrl::load_compact(archive, self.bits, Crosses::new(schema)?)?));
        }
        let mut ftrl = self.blank(schema)?;
        ftrl.load(archive)?;
        Ok(Box::new(ftrl))
    }

    fn schedule(&self) -> Schedule {
        self.schedule
    }

    fn validation_share(&self) -> f32 {
        0.0
    }
}
