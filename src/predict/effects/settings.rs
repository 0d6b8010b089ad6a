//! The settings of the effects models.

use std::marker::PhantomData;

use serde::Serialize;

use super::config::EffectsConfig;
use super::monotone::MonotoneColumns;
use super::posterior::Posterior;
use super::run::EffectsModel;
use crate::archive::{Archive, sound};
use crate::data::{Header, Table};
use crate::error::{Result, ensure, invalid};
use crate::features::{ColumnSpec, Encoding, KindOverrides, Schema};
use crate::predict::crosses::{named_crosses, read_crosses};
use crate::predict::{Algorithm, Detail, ModelSpec, PredictorSettings, Task, Trainer};
use crate::settings::{Argument, Arguments, Auto, Name};

#[derive(Serialize)]
#[serde(bound = "")]
struct EffectsAlgorithm<M> {
    crosses: Option<Auto<Vec<Vec<Name>>>>,
    time: Option<Name>,
    text: Option<Vec<Name>>,
    monotone: Option<MonotoneColumns>,
    #[serde(skip)]
    model: PhantomData<M>,
}

pub fn settings<M: EffectsModel>(
    kind: &'static str,
    task: Task,
    arguments: &Arguments,
) -> Result<PredictorSettings> {
    PredictorSettings::read(kind, task, arguments, |reader| {
        let crosses = reader.or("crosses", "auto");
        let crosses = match *crosses.value {
            Argument::None => None,
            _ => Some(read_crosses(&crosses, "a cross", Auto::Auto, Auto::Fixed)?),
        };
        let monotone = reader.optional("monotone").as_ref().map(MonotoneColumns::read).transpose()?;
        Ok(EffectsAlgorithm::<M> {
            crosses,
            time: reader.optional("time").map(|given| given.name()).transpose()?,
            monotone,
            text: reader.optional_names("text")?,
            model: PhantomData,
        })
    })
}

impl<M> EffectsAlgorithm<M> {
    fn config(&self, ModelSpec { schema, common, classes, .. }: ModelSpec) -> Result<EffectsConfig> {
        sound("crosses", schema.crosses.iter().flatten().all(|&column| column < schema.columns.len()))?;
        let config = EffectsConfig {
            loss: common.loss,
            classes,
            directions: schema.columns.iter().map(|column| column.direction).collect(),
            fields: schema.field_infos(),
            crosses: schema.crosses.clone(),
            searches_crosses: self.crosses == Some(Auto::Auto),
            is_open_ended: schema.is_open_ended,
            id_bits: schema.id_bits,
            negative_rate: common.negative_rate as f32,
            seed: common.seed,
        };
        config.check().map(|()| config)
    }
}

impl<M: EffectsModel> Algorithm for EffectsAlgorithm<M> {
    fn schema(&self, overrides: &KindOverrides, header: &Header, first: &Table) -> Result<Schema> {
        let overrides = overrides.with_text(self.text.clone());
        let columns = Encoding::Continuous.columns(&overrides, header, first)?;
        let named = self.crosses.clone().and_then(Auto::fixed).unwrap_or_default();
        let mut schema = Schema::new(columns, named_crosses(&named, header)?);
        if let Some(name) = &self.time {
            let name = header.resolve(name)?;
            let refusal = |why: &str| invalid!("column '{name}' cannot be the time: it is {why}");
            let place = header
                .features
                .iter()
                .position(|feature| *feature == name)
                .ok_or_else(|| refusal("no feature"))?;
            let is_named = overrides.of_features(header)?[place].is_some()
                || schema.crosses.iter().flatten().any(|&crossed| crossed == place);
            ensure!(
                !is_named,
                "{}",
                refusal("named as a kind of column, or in a cross; use a copy of it for that")
            );
            schema.columns[place] = ColumnSpec::of_clock(&first.columns[place])?;
        }
        self.monotone
            .iter()
            .try_for_each(|monotone| monotone.apply(&mut schema, &overrides, header, first))?;
        Ok(schema)
    }

    fn takes_many_classes(&self) -> bool {
        true
    }

    fn needs_scan(&self) -> bool {
        true
    }

    fn start(&self, spec: ModelSpec) -> Result<Box<dyn Trainer>> {
        Ok(Box::new(M::new(Posterior::new(self.config(spec)?))))
    }

    fn load(&self, spec: ModelSpec, archive: &Archive, detail: Detail) -> Result<Box<dyn Trainer>> {
        Ok(Box::new(M::load(self.config(spec)?, archive, detail)?))
    }
}
