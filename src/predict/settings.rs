//! The settings that all kinds of predictor share, and [`Algorithm`], the trait for each kind's own.

use std::any::Any;
use std::sync::Arc;

use serde::Serialize;

use super::{ClassWeight, Detail, Objective, Schedule, Trainer};
use crate::archive::Archive;
use crate::data::{ClassLimit, Header, Table};
use crate::error::{Result, ensure};
use crate::features::{KindOverrides, Schema};
use crate::loss::Loss;
use crate::settings::{Arguments, Description, Reader};

/// One kind of predictor, with its hyperparameters.
pub trait Algorithm: Any + Send + Sync {
    /// How each column becomes features, decided from the first rows.
    fn schema(&self, overrides: &KindOverrides, header: &Header, first: &Table) -> Result<Schema>;

    /// A trainer that has learned nothing.
    fn start(&self, spec: ModelSpec) -> Result<Box<dyn Trainer>>;

    /// What was saved with `Detail::Compact` can only score.
    fn load(&self, spec: ModelSpec, archive: &Archive, detail: Detail) -> Result<Box<dyn Trainer>>;

    /// The epochs of a gradient method. Any other is fitted in one go, from the rows and weights as they are given.
    fn schedule(&self) -> Option<Schedule> {
        None
    }

    /// Whether it takes more than two classes.
    fn takes_many_classes(&self) -> bool {
        false
    }

    /// Whether the workers of a cluster must scan their rows first: to agree on a vocabulary, or for a sample.
    fn needs_scan(&self) -> bool {
        false
    }
}

/// What shapes a model's parameters, beside its algorithm.
#[derive(Clone, Copy)]
pub struct ModelSpec<'a> {
    pub schema: &'a Schema,
    pub common: &'a CommonSettings,
    pub objective: Objective,
    /// How many there are so far. A regressor has none.
    pub classes: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Task {
    Classification,
    Regression,
}

#[derive(Clone, Serialize)]
pub struct CommonSettings {
    pub negative_rate: f64,
    pub(super) class_weight: Option<ClassWeight>,
    pub loss: Loss,
    #[serde(flatten)]
    pub overrides: KindOverrides,
    pub seed: u64,
}

#[derive(Clone)]
pub struct PredictorSettings {
    pub description: Description,
    pub common: CommonSettings,
    pub(super) algorithm: Arc<dyn Algorithm>,
}

impl PredictorSettings {
    pub(super) fn read<A: Algorithm + Serialize>(
        kind: &'static str,
        task: Task,
        arguments: &Arguments,
        read_algorithm: impl for<'a> FnOnce(&'a Reader<'a>) -> Result<A>,
    ) -> Result<Self> {
        let reader = Reader::new(kind, arguments);
        let algorithm = read_algorithm(&reader)?;
        let (default_loss, of_the_other_task): (_, &[_]) = match task {
            Task::Classification => ("logistic", &["loss"]),
            Task::Regression => ("squared", &["negative_rate", "class_weight", "metric"]),
        };
        for name in of_the_other_task {
            ensure!(!arguments.0.contains_key(*name), "{kind} has no parameter '{name}'");
        }
        let suits = |loss: &Loss| loss.has_classes() == (task == Task::Classification);
        let losses = Vec::from_iter(Loss::ALL.iter().copied().filter(suits));
        let common = CommonSettings {
            negative_rate: reader.or("negative_rate", 1.0).number(1e-6, 1.0)?,
            class_weight: reader.optional("class_weight").as_ref().map(ClassWeight::read).transpose()?,
            loss: reader.or("loss", default_loss).choice(&losses)?,
            overrides: KindOverrides::read(&reader)?,
            seed: reader.seed()?,
        };
        let mut description = reader.describe_both(&common, &algorithm)?;
        description.values.retain(|name, _| !of_the_other_task.contains(&name.as_str()));
        Ok(Self { description, common, algorithm: Arc::new(algorithm) })
    }

    pub(super) fn schedule(&self) -> Schedule {
        self.algorithm.schedule().unwrap_or(Schedule::ONE_PASS)
    }

    pub(super) fn class_limit(&self) -> ClassLimit {
        if self.algorithm.takes_many_classes() { ClassLimit::Many } else { ClassLimit::Two }
    }

    pub(super) fn is_gradient_method(&self) -> bool {
        self.algorithm.schedule().is_some()
    }
}
