//! The settings of `Effects` and `BoostedEffects`, and how they read each column.

use serde::Serialize;

use super::boosted::BoostedEffects;
use super::posterior::Effects;
use super::training::EffectsTrainer;
use crate::archive::{Archive, sound};
use crate::clicks::settings::{Shared, Task, named_crosses, read_crosses};
use crate::clicks::stopping::{Metric, Schedule};
use crate::clicks::trainer::Trainer;
use crate::clicks::{Objective, Recipe, Scorer, Settings};
use crate::data::{Header, Key, Table};
use crate::error::Result;
use crate::features::{FieldInfo, Numbering, Roles, Schema, choosing, feature_hash};
use crate::runtime::Job;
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
        let columns = choosing::for_effects(roles, header, first, job)?;
        let named = self.crosses.clone().and_then(Auto::given).unwrap_or_default();
        Ok(Schema::new(columns, named_crosses(&named, header)?))
    }

    fn start(&self, schema: &Schema, shared: &Shared, _: Objective) -> Result<Box<dyn Scorer>> {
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
    ) -> Result<Box<dyn Scorer>> {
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

    fn trainer(&self, _on_disk: bool) -> Result<Box<dyn Trainer>> {
        Ok(Box::<EffectsTrainer>::default())
    }

    fn needs_all_rows(&self) -> bool {
        true
    }
}

impl Numbering for Plan {
    type Id = u32;

    fn id(&self, field: usize, key: Key) -> u32 {
        if self.fields[field].aspect.is_amount() { key as u32 } else { feature_hash(field, key) }
    }
}
