//! Encoders whose outputs join the columns of a model.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Serialize;

use super::Model;
use super::sources::Sources;
use crate::data::{Classes, Column, ColumnView, Inputs, Table, TableView};
use crate::encode::Encoder;
use crate::error::{Result, ensure, invalid};
use crate::loss::Loss;
use crate::predict::Predictor;
use crate::runtime::Job;
use crate::settings::{Arguments, Description, Name, Reader};

pub(super) fn settings(arguments: &Arguments) -> Result<Description> {
    #[derive(Serialize)]
    struct Values {
        drop: Option<Vec<Name>>,
        seed: u64,
    }
    let given = Reader::new("Chain", arguments);
    given.describe(&Values { drop: given.optional_names("drop")?, seed: given.seed()? })
}

struct Stage {
    encoder: Arc<Encoder>,
    /// Where its columns are among the chain's.
    places: Vec<usize>,
    outputs: Vec<String>,
}

pub struct Chain {
    pub(super) description: Description,
    stages: Vec<Stage>,
    model: Model,
    /// Where the model's columns are among the chain's, followed by all the outputs.
    places: Vec<usize>,
    inputs: Inputs,
    classes: Option<Classes>,
    loss: Loss,
}

impl Chain {
    /// `members` are the encoders, and then a model that was fitted with their outputs among its columns.
    pub fn new(description: Description, mut members: Vec<Model>) -> Result<Self> {
        let model = members.pop().ok_or_else(|| invalid!("a Chain needs a model"))?;
        let predictor = model.predictor()?;
        let encoders = members.iter().map(|member| member.encoder().cloned()).collect::<Result<Vec<_>>>()?;
        let outputs = Vec::from_iter(encoders.iter().map(|encoder| encoder.output_names(str::to_owned)));
        let output_places: HashMap<&String, usize> = outputs.iter().flatten().zip(0..).collect();
        ensure!(
            output_places.len() == outputs.iter().flatten().count(),
            "two encoders make a column of the same name"
        );

        let mut sources = Sources::default();
        let used = &predictor.inputs().used;
        used.iter().filter(|name| !output_places.contains_key(name)).for_each(|name| _ = sources.place(name));
        let stage = |(encoder, outputs): (Arc<Encoder>, &Vec<String>)| Stage {
            places: sources.places(&encoder.inputs.used),
            outputs: outputs.clone(),
            encoder,
        };
        let stages = Vec::from_iter(encoders.into_iter().zip(&outputs).map(stage));
        let count = sources.names.len();
        let place = |name: &String| {
            output_places.get(name).map_or_else(|| sources.place(name), |output| count + output)
        };
        let places = used.iter().map(place).collect();
        let first = stages.first().ok_or_else(|| invalid!("a Chain needs an encoder"))?;
        let inputs = Inputs {
            used: sources.names,
            label: predictor.inputs().label.clone(),
            ..first.encoder.inputs.clone()
        };
        inputs.check(&inputs.used)?;
        Ok(Self {
            classes: predictor.classes().cloned(),
            loss: predictor.loss(),
            description,
            stages,
            places,
            inputs,
            model,
        })
    }

    pub(super) fn members(&self) -> Vec<Model> {
        let encoders = self.stages.iter().map(|stage| Model::Encoder(stage.encoder.clone()));
        encoders.chain([self.model.clone()]).collect()
    }
}

impl Predictor for Chain {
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
        self.inputs.expect(table.columns.len())?;
        let mut widened = table.clone();
        for Stage { encoder, places, outputs } in &self.stages {
            let features = encoder.transform(&table.select(places), &job.silent())?;
            widened.columns.extend(
                outputs.iter().zip(features).map(|(name, feature)| Column::of(name, feature.into_array())),
            );
        }
        self.model.predictor()?.scores(&widened.select(&self.places), job)
    }

    fn score_candidates(&self, candidates: &TableView, job: &Job) -> Result<Vec<f64>> {
        self.inputs.expect(candidates.columns.len())?;
        let mut widened = candidates.clone();
        for Stage { encoder, places, outputs } in &self.stages {
            let own = candidates.select(places);
            for (name, feature) in outputs.iter().zip(encoder.transform_candidates(&own, job)?) {
                widened.columns.push(match own.shares_all() {
                    true => ColumnView::Shared(feature.value(0)),
                    false => Column::of(name, feature.into_array()).into(),
                });
            }
        }
        self.model.predictor()?.score_candidates(&widened.select(&self.places), job)
    }
}
