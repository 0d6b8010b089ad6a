//! The settings of `Effects` and `BoostedEffects`, and how they read each column.

use rayon::prelude::*;
use serde::Serialize;

use super::boosted::BoostedEffects;
use super::posterior::Effects;
use crate::archive::{Archive, sound};
use crate::clicks::settings::{Shared, Task, named_crosses, read_crosses};
use crate::clicks::stopping::{Metric, Schedule};
use crate::clicks::{Learner, Objective, Recipe, Settings};
use crate::data::key::{self, MISSING};
use crate::data::{Column, Header, Keys, Table, times};
use crate::error::Result;
use crate::features::choosing::{self, Role};
use crate::features::{Field, FieldInfo, Kind, Roles, Schema, questions};
use crate::runtime::{Job, in_order};
use crate::settings::{Argument, Arguments, Auto, Name};

#[derive(Serialize)]
struct EffectsRecipe {
    crosses: Option<Auto<Vec<Vec<Name>>>>,
    #[serde(skip)]
    is_boosted: bool,
}

fn read(kind: &'static str, is_boosted: bool, arguments: &Arguments) -> Result<Settings> {
    Settings::read(kind, Task::Clicks, arguments, |given| {
        let crosses = given.or("crosses", "auto");
        let crosses = match *crosses.value {
            Argument::None => None,
            _ => Some(read_crosses(&crosses, "a cross", Auto::Auto, Auto::Given)?),
        };
        Ok(EffectsRecipe { crosses, is_boosted })
    })
}

pub fn settings(arguments: &Arguments) -> Result<Settings> {
    read("Effects", false, arguments)
}

pub fn boosted_settings(arguments: &Arguments) -> Result<Settings> {
    read("BoostedEffects", true, arguments)
}

/// What a learner needs of its settings and its schema.
#[derive(Clone)]
pub struct Plan {
    pub fields: Vec<FieldInfo>,
    /// The columns of each cross that the settings name.
    pub crosses: Vec<Vec<usize>>,
    pub searches: bool,
    pub is_open_ended: bool,
    pub negative_rate: f32,
    pub seed: u64,
}

impl Plan {
    /// Kept negatives arrive weighted up. They are learned at their own weight instead, since each is only
    /// one row's evidence; [`Self::offset`] makes up for those dropped.
    pub fn sampled_weights(&self, labels: &[f32], weights: &[f32]) -> impl Iterator<Item = f32> {
        labels
            .iter()
            .zip(weights)
            .map(|(&label, weight)| if label == 0.0 { weight * self.negative_rate } else { *weight })
    }

    /// Added to every logit.
    pub fn offset(&self) -> f32 {
        self.negative_rate.ln()
    }
}

/// What the values of a column are, whatever type they came in.
fn kind_by_values(column: &Column, job: &Job) -> Result<Kind> {
    let kind = choosing::value_type(column);
    let is_real = kind.is_numeric() && !kind.is_integer();
    if is_real
        && choosing::sorted_numbers(column)?.iter().any(|number| number.fract() != 0.0 || number.abs() > 9e15)
    {
        return Ok(Kind::Amount);
    }
    if column.item_type().is_some() || column.is_map() {
        return Ok(Kind::Categorical);
    } else if times::is_instant(&kind) {
        return Ok(Kind::Time);
    }
    questions::quantities(column, job)?;
    let sample = 0..column.rows().min(choosing::SAMPLE_ROWS);
    let mut keys = Keys::default();
    column.push_keys(sample.clone(), &mut keys)?;
    keys.keys.retain(|&key| key != MISSING);
    Ok(match &keys.keys[..] {
        [] => Kind::Categorical,
        keys if keys.iter().all(|&key| key::as_whole(key).is_some()) => Kind::Whole,
        _ if column.instants(sample).is_ok() => Kind::Time,
        _ => Kind::Categorical,
    })
}

impl EffectsRecipe {
    fn plan(&self, schema: &Schema, shared: &Shared) -> Result<Plan> {
        sound("crosses", schema.crosses.iter().flatten().all(|&column| column < schema.columns.len()))?;
        Ok(Plan {
            fields: schema.field_infos(),
            crosses: schema.crosses.clone(),
            is_open_ended: schema.is_open_ended,
            searches: self.crosses == Some(Auto::Auto),
            negative_rate: shared.negative_rate as f32,
            seed: shared.seed,
        })
    }
}

impl Recipe for EffectsRecipe {
    fn schema(&self, roles: &Roles, header: &Header, first: &Table, job: &Job) -> Result<Schema> {
        let field = |(column, role): (&Column, Option<Role>)| {
            let kind = match role {
                _ if column.is_sparse() => Kind::Sparse,
                Some(Role::Numeric) => Kind::Numeric,
                Some(Role::Binned) => Kind::Amount,
                Some(Role::Categorical) => Kind::Categorical,
                None => kind_by_values(column, job)?,
            };
            Ok(Field { name: column.name.clone(), kind })
        };
        let columns = in_order(first.columns.par_iter().zip(roles.of_features(header)?).map(field))?;
        let named = self.crosses.clone().and_then(Auto::given).unwrap_or_default();
        Ok(Schema::new(columns, named_crosses(&named, header)?))
    }

    fn start(&self, schema: &Schema, shared: &Shared, _: Objective) -> Result<Box<dyn Learner>> {
        let effects = Effects::new(self.plan(schema, shared)?);
        Ok(if self.is_boosted { Box::new(BoostedEffects::new(effects)) } else { Box::new(effects) })
    }

    fn load(
        &self,
        schema: &Schema,
        shared: &Shared,
        _: Objective,
        archive: &Archive,
        compact: bool,
    ) -> Result<Box<dyn Learner>> {
        let effects = Effects::load(self.plan(schema, shared)?, archive, compact || self.is_boosted)?;
        Ok(if self.is_boosted {
            Box::new(BoostedEffects::load(effects, archive)?)
        } else {
            Box::new(effects)
        })
    }

    fn schedule(&self) -> Schedule {
        Schedule { epochs: 1, shuffle: false, metric: Metric::LogLoss, patience: 1 }
    }

    fn validation_share(&self) -> f32 {
        0.0
    }

    fn holds_rows(&self) -> bool {
        self.is_boosted
    }
}
