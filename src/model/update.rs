//! One way to teach a fitted model of any kind more rows. A table holds the columns of the fit by name.

use std::sync::Arc;

use super::Model;
use crate::data::{Batch, Classes, Incremental, Inputs, Table};
use crate::error::Result;
use crate::recommend::{EventColumns, EventDetails, Interactions, Recommender};
use crate::runtime::Job;
use crate::settings::{Clock, Name};

/// The names of the columns that [`Model::update`] reads.
#[derive(Clone, Default)]
pub struct UpdateColumns {
    pub features: Vec<String>,
    /// None if the model learns from no label.
    pub label: Option<String>,
    pub weight: Option<String>,
    pub exposure: Option<String>,
}

impl UpdateColumns {
    /// Labels and exposures that were arrays in the fit are in the columns `label` and `exposure`.
    fn of(inputs: &Inputs, has_labels: bool) -> Self {
        let named = |name: &Option<String>, default: &str| name.as_deref().unwrap_or(default).to_owned();
        Self {
            features: inputs.used.clone(),
            label: has_labels.then(|| named(&inputs.label, "label")),
            weight: inputs.weight.clone(),
            exposure: inputs.is_exposed.then(|| named(&inputs.exposure, "exposure")),
        }
    }

    /// Each once.
    pub fn names(&self) -> Vec<String> {
        let targets = [&self.label, &self.weight, &self.exposure].into_iter().flatten();
        let mut seen = std::collections::HashSet::new();
        self.features.iter().chain(targets).filter(|name| seen.insert(*name)).cloned().collect()
    }

    fn batch(&self, table: &Table) -> Result<Batch> {
        let column =
            |name: &Option<String>| name.as_ref().map(|name| table.column(name).cloned()).transpose();
        Ok(Batch {
            table: table.select_named(&self.features)?,
            labels: column(&self.label)?,
            weights: column(&self.weight)?,
            exposures: column(&self.exposure)?,
        })
    }
}

/// The column that orders a model's rows.
pub struct TimeColumn {
    pub name: String,
    pub clock: Clock,
    /// The latest time that the model has learned and trusts, in the clock's unit.
    pub end: f64,
}

fn events_of(model: &Recommender, table: &Table, job: &Job) -> Result<Interactions> {
    let EventColumns { user, item, value, time, session, kind } = &model.columns;
    let column = |name: &Option<Name>| name.as_ref().map(|name| table.column(&name.to_string())).transpose();
    let pairs = Vec::from_iter([user, item].into_iter().chain(value).map(Name::to_string));
    let details = EventDetails { times: column(time)?, sessions: column(session)?, kinds: column(kind)? };
    let mut events = model.builder();
    events.add(&table.select_named(&pairs)?, details, job)?;
    events.finish(false, None, job)
}

impl Model {
    /// Refuses a model that cannot learn any more rows.
    pub fn check_learns(&self) -> Result<()> {
        match self {
            Self::Predictor(model) => model.check_learns(),
            Self::Chain(chain) => chain.model.check_learns(),
            Self::Encoder(_) | Self::Recommender(_) => Ok(()),
            Self::Average(_) => Err(self.cannot_learn()),
        }
    }

    pub fn update_columns(&self) -> Result<UpdateColumns> {
        Ok(match self {
            Self::Predictor(model) => UpdateColumns::of(&model.setup.inputs, true),
            Self::Chain(chain) => {
                let features = self.predictor()?.inputs().used.clone();
                UpdateColumns { features, ..chain.model.update_columns()? }
            }
            Self::Encoder(model) => UpdateColumns::of(&model.inputs, model.uses_labels()),
            Self::Recommender(model) => {
                let EventColumns { user, item, value, time, session, kind } = &model.columns;
                let names =
                    [user, item].into_iter().chain([value, time, session, kind].into_iter().flatten());
                UpdateColumns { features: names.map(Name::to_string).collect(), ..UpdateColumns::default() }
            }
            Self::Average(_) => return Err(self.cannot_learn()),
        })
    }

    /// None if its labels are numbers, or it has none.
    pub fn classes(&self) -> Option<&Classes> {
        match self {
            Self::Encoder(model) => model.classes.as_ref(),
            _ => self.predictor().ok()?.classes(),
        }
    }

    pub fn time_column(&self) -> Option<TimeColumn> {
        let (name, clock, end) = match self {
            Self::Predictor(model) => model.time_column()?,
            Self::Encoder(model) => model.time_column()?,
            Self::Recommender(model) => {
                (model.columns.time.as_ref()?.to_string(), model.data.layout().clock?, model.data.end())
            }
            Self::Average(_) | Self::Chain(_) => return self.members().iter().find_map(Self::time_column),
        };
        Some(TimeColumn { name, clock, end })
    }

    /// Whether it is a history, or has one.
    pub fn has_history(&self) -> bool {
        self.encoder().is_ok_and(|encoder| encoder.is_history())
            || self.members().iter().any(Self::has_history)
    }

    /// Refuses rows that [`Self::update`] would, in a time that does not grow with the model.
    pub fn check_update(&self, table: &Table, job: &Job) -> Result<()> {
        let batch = || self.update_columns()?.batch(table);
        match self {
            Self::Predictor(model) => model.checked(&batch()?, job).map(drop),
            Self::Chain(chain) => chain.check_update(&batch()?, job),
            Self::Encoder(model) => model.checked(&batch()?, job).map(drop),
            Self::Recommender(model) => events_of(model, table, job).map(drop),
            Self::Average(_) => Err(self.cannot_learn()),
        }
    }

    /// What `partial_fit` does in Python. Any part that a clone shares is copied first.
    pub fn update(&mut self, table: &Table, job: &Job) -> Result<()> {
        let batch = self.update_columns()?.batch(table)?;
        match self {
            _ if table.rows == 0 => Ok(()),
            Self::Predictor(model) => Arc::make_mut(model).update(&batch, job),
            Self::Chain(chain) => Arc::make_mut(chain).update(&batch, job),
            Self::Encoder(model) => Arc::make_mut(model).update(&batch, job),
            Self::Recommender(model) => {
                *model = model.extended(&events_of(model, table, job)?, job)?.into();
                Ok(())
            }
            Self::Average(_) => Err(self.cannot_learn()),
        }
    }

    /// Its histories count these rows, whose labels are yet to come, in place of any such rows before.
    pub fn await_labels(&mut self, table: &Table, job: &Job) -> Result<()> {
        match self {
            Self::Chain(chain) => Arc::make_mut(chain).await_labels(table, job),
            Self::Encoder(model) => Arc::make_mut(model).await_labels(table, job),
            _ => Ok(()),
        }
    }

    /// A clone that has its own copy of all that [`Self::update`] changes in place.
    pub fn unshared(&self) -> Self {
        let mut copy = self.clone();
        match &mut copy {
            Self::Predictor(model) => _ = Arc::make_mut(model),
            Self::Encoder(model) => _ = Arc::make_mut(model),
            Self::Chain(chain) => Arc::make_mut(chain).model = chain.model.unshared(),
            Self::Average(_) | Self::Recommender(_) => {}
        }
        copy
    }
}
