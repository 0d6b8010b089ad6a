//! A fitted chain, and how it scores rows.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::json;

use crate::data::{Classes, Column, ColumnView, Inputs, Table, TableView};
use crate::encode::Encoder;
use crate::error::{Result, ensure, invalid};
use crate::loss::Loss;
use crate::model::members::{AsPredictor, ColumnUnion};
use crate::predict::Predictor;
use crate::runtime::Job;
use crate::settings::{Arguments, Description, Name, Reader};

#[derive(Clone)]
pub struct ChainSettings {
    pub description: Description,
    /// The columns that the model does not get.
    pub(super) drop: Vec<Name>,
    pub(super) seed: u64,
}

impl ChainSettings {
    pub fn read(arguments: &Arguments) -> Result<Self> {
        let given = Reader::new("Chain", arguments);
        let drop = given.optional_names("drop")?;
        let seed = given.seed()?;
        let description = given.describe_both(&json!({ "seed": seed }), &json!({ "drop": drop }))?;
        Ok(Self { description, drop: drop.unwrap_or_default(), seed })
    }
}

#[derive(Clone)]
pub(super) struct ChainStep {
    pub encoder: Arc<Encoder>,
    /// Where its columns are among the chain's.
    pub places: Vec<usize>,
    pub outputs: Vec<String>,
}

#[derive(Clone)]
pub struct Chain<M> {
    pub settings: ChainSettings,
    pub(super) steps: Vec<ChainStep>,
    pub model: M,
    /// Where the model's columns are among the chain's, followed by all the outputs.
    pub(super) places: Vec<usize>,
    inputs: Inputs,
    classes: Option<Classes>,
    loss: Loss,
}

impl<M: AsPredictor> Chain<M> {
    /// The model was fitted with the encoders' outputs among its columns.
    pub fn new(settings: ChainSettings, encoders: Vec<Arc<Encoder>>, model: M) -> Result<Self> {
        let first = encoders.first().ok_or_else(|| invalid!("a Chain needs an encoder"))?;
        let predictor = model.as_predictor()?;
        let Inputs { used, label, .. } = predictor.inputs();
        let outputs = Vec::from_iter(encoders.iter().map(|encoder| encoder.output_names(str::to_owned)));
        let output_places: HashMap<&String, usize> = outputs.iter().flatten().zip(0..).collect();
        let are_distinct = output_places.len() == outputs.iter().flatten().count();
        ensure!(are_distinct, "two encoders make a column of the same name");

        let given = HashSet::<&String>::from_iter(&first.inputs.names);
        let is_known = |name: &String| output_places.contains_key(name) || given.contains(name);
        if let Some(name) = used.iter().find(|name| !is_known(name)) {
            return Err(invalid!(
                "the model reads '{name}', which its encoders no longer make, as after a third class; fit the chain again"
            ));
        }

        let mut columns = ColumnUnion::default();
        used.iter().filter(|name| !output_places.contains_key(name)).for_each(|name| _ = columns.place(name));
        let step = |(encoder, outputs): (&Arc<Encoder>, &Vec<String>)| ChainStep {
            places: columns.places(&encoder.inputs.used),
            outputs: outputs.clone(),
            encoder: encoder.clone(),
        };
        let steps = encoders.iter().zip(&outputs).map(step).collect();
        let count = columns.names.len();
        let place = |name: &String| {
            output_places.get(name).map_or_else(|| columns.place(name), |output| count + output)
        };
        let places = used.iter().map(place).collect();
        let inputs = Inputs { used: columns.names, label: label.clone(), ..first.inputs.clone() };
        inputs.check(&inputs.used)?;
        let classes = predictor.classes().cloned();
        Ok(Self { loss: predictor.loss(), classes, settings, steps, places, inputs, model })
    }

    pub fn encoders(&self) -> impl Iterator<Item = &Arc<Encoder>> {
        self.steps.iter().map(|step| &step.encoder)
    }

    /// The rows as the model gets them.
    pub(in crate::model) fn model_columns(&self, table: &Table, job: &Job) -> Result<Table> {
        self.inputs.expect(table.columns.len())?;
        let mut widened = table.clone();
        for step in &self.steps {
            let features = step.encoder.transform(&table.select(&step.places), &job.silent())?;
            widened.columns.extend(step.encoder.columns_of(features));
        }
        Ok(widened.select(&self.places))
    }

    /// Likewise for candidates.
    fn model_candidates<'a>(&self, candidates: &TableView<'a>, job: &Job) -> Result<TableView<'a>> {
        self.inputs.expect(candidates.columns.len())?;
        let mut widened = candidates.clone();
        for ChainStep { encoder, places, outputs } in &self.steps {
            let own = candidates.select(places);
            for (name, feature) in outputs.iter().zip(encoder.transform_candidates(&own, job)?) {
                widened.columns.push(match own.shares_all() {
                    true => ColumnView::Shared(feature.value(0)),
                    false => Column::of(name, feature.into_array()).into(),
                });
            }
        }
        Ok(widened.select(&self.places))
    }
}

impl<M: AsPredictor> Predictor for Chain<M> {
    fn inputs(&self) -> &Inputs {
        &self.inputs
    }

    fn classes(&self) -> Option<&Classes> {
        self.classes.as_ref()
    }

    fn loss(&self) -> Loss {
        self.loss
    }

    fn scores(&self, table: &Table, job: &Job) -> Result<Vec<f64>> {
        self.model.as_predictor()?.scores(&self.model_columns(table, job)?, job)
    }

    fn label_quantiles(
        &self,
        table: &Table,
        levels: &[f64],
        exposures: &[f64],
        job: &Job,
    ) -> Result<Vec<f64>> {
        self.model.as_predictor()?.label_quantiles(&self.model_columns(table, job)?, levels, exposures, job)
    }

    fn score_candidates(&self, candidates: &TableView, job: &Job) -> Result<Vec<f64>> {
        self.model.as_predictor()?.score_candidates(&self.model_candidates(candidates, job)?, job)
    }

    fn deviations(&self, candidates: &TableView, against: Option<usize>, job: &Job) -> Result<Vec<f64>> {
        self.model.as_predictor()?.deviations(&self.model_candidates(candidates, job)?, against, job)
    }
}
