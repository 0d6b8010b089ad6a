//! An encoder of any kind: its columns, its classes, and what it has counted.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::counts::Counts;
use super::design::Design;
use super::folds::Folds;
use super::holdout::Holdout;
use super::tally::Labels;
use super::{Feature, Settings};
use crate::archive::{Archive, Parts};
use crate::data::{
    Batch, Classes, Column, Header, Incremental, Inputs, Labelled, Periods, Table, Value, values,
};
use crate::error::{Result, ensure, invalid};
use crate::runtime::Job;
use crate::settings::Name;

const MAX_LABEL: f64 = 1e100;
/// The rows times the blocks of a step of `update`, which take a fraction of a second.
const STEP_WORK: usize = 1 << 24;

#[derive(Clone)]
pub struct Encoder {
    pub settings: Settings,
    pub inputs: Inputs,
    pub(super) design: Design,
    /// None where the labels are numbers: the counts then tell two classes from real values.
    pub classes: Option<Classes>,
    pub(super) counts: Counts,
}

/// The part of an encoder that is saved as JSON.
#[derive(Deserialize, Serialize)]
pub struct Fitted {
    inputs: Inputs,
    design: Design,
}

/// Which other rows a training row's label statistics come from.
pub enum HeldOut<'a> {
    /// As the settings say, with the column that they name, if any.
    BySettings(Option<&'a Column>),
    /// The other folds, given the fold of each row.
    Folds(&'a [u32]),
}

impl Encoder {
    /// An encoder that has counted nothing. Its `inputs` tell which columns it takes.
    pub fn new(settings: Settings, header: &Header) -> Result<Self> {
        let design = settings.recipe.design(header)?;
        let used = design.columns();
        let features = HashSet::<&String>::from_iter(&header.features);
        if let Some(name) = used.iter().find(|name| !features.contains(name)) {
            return Err(invalid!("column '{name}' is the label or the weight, so it cannot be in a block"));
        }
        let counts = Counts::new(design.layout(false)?)?;
        Ok(Self { settings, inputs: header.inputs(used), design, classes: None, counts })
    }

    /// Settles, before the first batch is learned, whether its labels are two words or else numbers.
    pub fn find_classes(&mut self, first: &Batch, given: Option<&Column>, job: &Job) -> Result<()> {
        if !self.uses_labels() {
            return Ok(());
        }
        let labels = first.labels()?;
        if let Some(given) = given {
            self.classes = Some(Classes::given(given)?);
        } else if values::plain_type(&labels.data_type).is_string()
            && let Err(no_number) = labels.numbers(0..labels.rows())
        {
            let neither =
                |no_class| invalid!("labels must be numbers or two classes: {no_number}; and {no_class}");
            self.classes = Some(Classes::found_in(labels, false, job).map_err(neither)?);
        }
        Ok(())
    }

    pub fn uses_labels(&self) -> bool {
        self.design.uses_labels()
    }

    /// The names of the outputs, with their columns as `rename` calls them.
    pub fn output_names(&self, rename: impl Fn(&str) -> String) -> Vec<String> {
        self.design.names(rename)
    }

    pub(super) fn holdout(&self) -> Option<&Holdout> {
        self.settings.recipe.holdout().filter(|_| self.uses_labels())
    }

    /// The column that sets the holdout.
    pub fn holdout_column(&self) -> Option<&Name> {
        self.settings.recipe.holdout()?.column()
    }

    pub fn rows_seen(&self) -> usize {
        self.counts.rows
    }

    /// The distinct labels that are numbers, up to three.
    pub fn distinct_labels(&self) -> &[f64] {
        &self.counts.labels.0
    }

    pub fn labelled(&self, batch: &Batch) -> Result<Labelled<f64>> {
        let table = batch.table.clone();
        let weights = batch.weights()?;
        let labels = match &self.classes {
            _ if !self.uses_labels() => {
                return Ok(Labelled { table, labels: Vec::new(), weights: Vec::new() });
            }
            Some(classes) => classes.encode(batch.labels()?, false)?.into_iter().map(f64::from).collect(),
            None => batch.labels()?.numbers_within("label", -MAX_LABEL, MAX_LABEL)?,
        };
        Ok(Labelled { table, labels, weights })
    }

    /// Counts a batch in. After an error the encoder must be dropped; `update` is the safe, slower way.
    pub fn learn(&mut self, batch: &Batch, job: &Job) -> Result<()> {
        self.learn_step(&self.labelled(batch)?, job)
    }

    /// Learns a first batch and encodes it, with each row's own label held out.
    pub fn fit_transform(&mut self, batch: &Batch, held_out: HeldOut, job: &Job) -> Result<Vec<Feature>> {
        let rows = self.labelled(batch)?;
        let table = &rows.table;
        let assigned;
        let folds = match (self.holdout(), held_out) {
            (None, _) => None,
            (Some(_), HeldOut::Folds(of)) => {
                Some(Folds::new(of, 1 + *of.iter().max().unwrap_or(&0) as usize, false)?)
            }
            (Some(holdout), HeldOut::BySettings(column)) => {
                let periods =
                    column.filter(|_| holdout.is_ordered()).map(Periods::of).transpose()?.unwrap_or_default();
                assigned = holdout.assign(table, column, &periods, self.settings.seed)?;
                holdout.check(table.rows, assigned.iter().any(|&fold| fold != assigned[0]))?;
                Some(Folds::new(&assigned, holdout.folds(&periods), holdout.is_ordered())?)
            }
        };
        self.counts.fit_transform(table, Labels::of(&rows), folds, job)
    }

    /// The features of rows that hold the columns used, in their order.
    pub fn transform(&self, table: &Table, job: &Job) -> Result<Vec<Feature>> {
        self.counts.transform(table, job)
    }

    /// The same for one row. It needs no thread pool.
    pub fn transform_one(&self, row: &[Value]) -> Result<Vec<Feature>> {
        self.counts.transform_one(&self.inputs.used, row)
    }

    /// Adds what another encoder has counted, as if its rows had come after these.
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        ensure!(
            self.design == other.design,
            "only encoders with the same blocks and statistics can be merged, and these differ"
        );
        match (&self.classes, &other.classes) {
            (Some(ours), Some(theirs)) => ours.check_same(theirs)?,
            (None, None) => {}
            _ => return Err(invalid!("one encoder was fitted on words as labels, and the other on numbers")),
        }
        self.counts.absorb(&other.counts)
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>) -> Result<Fitted> {
        self.counts.save(parts);
        self.classes.iter().try_for_each(|classes| classes.save(parts))?;
        Ok(Fitted { inputs: self.inputs.clone(), design: self.design.clone() })
    }

    pub fn load(settings: Settings, Fitted { inputs, design }: Fitted, archive: &Archive) -> Result<Self> {
        inputs.check(&design.columns())?;
        let classes = archive.has("classes.type").then(|| Classes::load(archive)).transpose()?;
        Ok(Self { counts: Counts::load(design.layout(false)?, archive)?, settings, inputs, design, classes })
    }
}

impl Incremental for Encoder {
    type Label = f64;

    fn checked(&self, batch: &Batch, job: &Job) -> Result<Labelled<f64>> {
        let rows = self.labelled(batch)?;
        rows.table.check_keys(job).map(|()| rows)
    }

    fn step_rows(&self) -> usize {
        STEP_WORK / self.counts.grouper.node_count().max(1)
    }

    fn learn_step(&mut self, rows: &Labelled<f64>, job: &Job) -> Result<()> {
        self.counts.learn(&rows.table, Labels::of(rows), job).map(drop)
    }
}
