//! The weighted mean of several click models' logits.

use std::collections::HashMap;

use super::Model;
use crate::clicks::Classifier;
use crate::data::{Classes, Inputs, Table, Value};
use crate::error::{Result, ensure};
use crate::runtime::Job;
use crate::settings::Weighing;

struct Member {
    model: Model,
    share: f64,
    /// Where its columns are among all the members'.
    places: Vec<usize>,
}

pub struct Average {
    pub(super) weighing: Weighing,
    members: Vec<Member>,
    inputs: Inputs,
    classes: Classes,
}

impl Average {
    /// The models must have the same classes. They may use different columns.
    pub fn new(weighing: Weighing, models: Vec<Model>) -> Result<Self> {
        let shares = weighing.shares(models.len())?;
        let first = models[0].classifier()?;
        let classes = first.classes().clone();
        let mut inputs = Inputs { used: Vec::new(), ..first.inputs().clone() };
        let mut known: HashMap<String, usize> = HashMap::new();
        let mut members = Vec::new();
        for (model, share) in models.into_iter().zip(shares) {
            classes.check_same(model.classifier()?.classes())?;
            let place = |name: &String| {
                *known.entry(name.clone()).or_insert_with(|| {
                    inputs.used.push(name.clone());
                    inputs.used.len() - 1
                })
            };
            let places = model.classifier()?.inputs().used.iter().map(place).collect();
            members.push(Member { model, share, places });
        }
        inputs.names.clone_from(&inputs.used);
        Ok(Self { weighing, members, inputs, classes })
    }

    pub(super) fn members(&self) -> Vec<Model> {
        self.members.iter().map(|member| member.model.clone()).collect()
    }
}

impl Classifier for Average {
    fn inputs(&self) -> &Inputs {
        &self.inputs
    }

    fn classes(&self) -> &Classes {
        &self.classes
    }

    fn logits(&self, table: &Table, job: &Job) -> Result<Vec<f64>> {
        table.expect_columns(self.inputs.used.len())?;
        let mut sums = vec![0.0; table.rows];
        for Member { model, share, places } in &self.members {
            let logits = model.classifier()?.logits(&table.select(places), &job.silent())?;
            sums.iter_mut().zip(logits).for_each(|(sum, logit)| *sum += share * logit);
        }
        job.advance(table.rows);
        Ok(sums)
    }

    fn logit_of(&self, row: &[Value]) -> Result<f64> {
        ensure!(
            row.len() == self.inputs.used.len(),
            "expected a value for each of {} columns",
            self.inputs.used.len()
        );
        self.members.iter().try_fold(0.0, |sum, Member { model, share, places }| {
            let own = Vec::from_iter(places.iter().map(|&place| row[place].clone()));
            Ok(sum + share * model.classifier()?.logit_of(&own)?)
        })
    }
}
