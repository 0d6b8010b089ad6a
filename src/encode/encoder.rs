//! An encoder of any kind: its columns, its classes, and what it has counted.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::engine::{Assigned, Call, Context, Engine, OutputName, Standing};
use super::folds::Reach;
use super::holdout::Holdout;
use super::likelihood::TwoValues;
use super::settings::Target;
use super::{EncoderSettings, Feature};
use crate::archive::{Archive, Parts};
use crate::data::{
    Batch, Classes, Column, Header, Incremental, Inputs, Keys, Labelled, Periods, Table, TableView, Value,
    arrays,
};
use crate::error::{Result, ensure, invalid};
use crate::runtime::Job;
use crate::settings::Name;

const MAX_LABEL: f64 = 1e100;
/// The rows times the blocks of a step of `update`, which take a fraction of a second.
const STEP_WORK: usize = 1 << 24;

#[derive(Clone)]
pub struct Encoder {
    pub settings: EncoderSettings,
    pub inputs: Inputs,
    /// None where the labels are numbers: the engine then tells two classes from real values.
    pub classes: Option<Classes>,
    pub(super) engine: Box<dyn Engine>,
}

/// The part of an encoder that is saved as JSON.
#[derive(Deserialize, Serialize)]
pub struct Fitted {
    inputs: Inputs,
    /// Each engine has its own type for this.
    design: serde_json::Value,
}

/// Which other rows a training row's label statistics come from.
pub enum HeldOut<'a> {
    /// As the settings say, with the column that they name, if any.
    BySettings(Option<&'a Column>),
    /// The other folds, given the fold of each row.
    Folds(&'a [u32]),
}

/// 0 or 1 for each label, if they are of two kinds.
fn two_kinds(labels: &Column) -> Option<Vec<f64>> {
    let mut keys = Keys::default();
    labels.push_keys(0..labels.rows(), &mut keys).ok()?;
    let first = *keys.keys.first()?;
    let second = *keys.keys.iter().find(|&&key| key != first)?;
    keys.keys.iter().map(|&key| (key == first || key == second).then_some(f64::from(key == second))).collect()
}

fn without_retried(rows: Labelled<f64>, standings: &[Standing]) -> Result<Labelled<f64>> {
    if !standings.contains(&Standing::Retried) {
        return Ok(rows);
    }
    let kept = Vec::from_iter(
        (0..rows.table.rows as u32).filter(|&row| standings[row as usize] != Standing::Retried),
    );
    rows.take(&kept)
}

impl Encoder {
    /// An encoder that has counted nothing. Its `inputs` tell which columns it takes.
    pub fn new(settings: EncoderSettings, header: &Header) -> Result<Self> {
        let is_real = settings.shared.target == Target::Real;
        let two_values = if is_real { TwoValues::Real } else { TwoValues::ClassesIfWhole };
        let engine = settings.recipe.start(header, two_values)?;
        let used = engine.columns();
        let features = HashSet::<&String>::from_iter(&header.features);
        if let Some(name) = used.iter().find(|name| !features.contains(name)) {
            return Err(invalid!("column '{name}' is the label or the weight, so it cannot be in a block"));
        }
        let encoder = Self { settings, inputs: header.inputs(used), classes: None, engine };
        let mut seen = HashSet::new();
        match encoder.output_names(str::to_owned).into_iter().find(|name| !seen.insert(name.clone())) {
            Some(name) => Err(invalid!("two blocks would both make the column '{name}'; drop one")),
            None => Ok(encoder),
        }
    }

    /// Settles, before the first batch is learned, which columns are lists, and whether the labels are two
    /// classes or else numbers.
    pub fn set_up(&mut self, first: &Batch, classes: Option<&Column>, job: &Job) -> Result<()> {
        first.table.expect_columns(self.inputs.used.len())?;
        self.engine.set_up(&first.table, job)?;
        if !self.uses_labels() {
            return Ok(());
        }
        let labels = first.labels()?;
        self.classes = match (self.settings.shared.target, classes) {
            (Target::Real, _) => None,
            (_, Some(given)) => Some(Classes::given(given)?),
            // Text that is numbers is read as numbers, as it is under "auto".
            (Target::Classes, None) => Some(Classes::found_in(labels, true, job)?),
            (Target::Auto, None) if !arrays::plain_type(&labels.data_type).is_string() => None,
            (Target::Auto, None) => match labels.numbers(0..labels.rows()) {
                Ok(_) => None,
                Err(no_number) => Some(Classes::found_in(labels, false, job).map_err(|no_class| {
                    invalid!("labels must be numbers or two classes: {no_number}; and {no_class}")
                })?),
            },
        };
        Ok(())
    }

    pub fn uses_labels(&self) -> bool {
        self.engine.uses_labels()
    }

    /// The names of the outputs, like `site+hour:count`, with their columns as `rename` calls them.
    pub fn output_names(&self, rename: impl Fn(&str) -> String) -> Vec<String> {
        let name = |OutputName { block, mut words }| {
            words.insert(0, Vec::from_iter(block.iter().map(|column| rename(column))).join("+"));
            words.join(&self.settings.shared.name_separator)
        };
        self.engine.outputs().into_iter().map(name).collect()
    }

    /// For each output, whether it numbers groups, and so is no quantity.
    pub fn outputs_are_ids(&self) -> Vec<bool> {
        self.engine.outputs().iter().map(|name| name.words[0] == "id").collect()
    }

    /// For each output that is a mean label which the holdout keeps from a row, the columns of its finest block.
    pub fn held_out_blocks(&self) -> Vec<Option<Vec<String>>> {
        let is_held_out =
            |name: &OutputName| self.holdout().is_some() && matches!(&*name.words[0], "mean" | "hierarchy");
        self.engine.outputs().into_iter().map(|name| is_held_out(&name).then_some(name.block)).collect()
    }

    /// The column of times, if it is a history.
    pub fn time(&self) -> Option<&str> {
        self.engine.time()
    }

    /// Whether `fit_transform` looks for copies of rows, for which it takes the columns that it does not use too.
    pub fn minds_copies(&self) -> bool {
        let by_holdout = match self.settings.recipe.holdout() {
            Some(holdout @ (Holdout::Earlier { .. } | Holdout::Groups { .. })) => {
                let has_counts = self.engine.outputs().iter().any(|name| name.words[0] == "count");
                has_counts && !holdout.reach().holds_counts
            }
            Some(Holdout::Folds(_)) => true,
            None => !self.uses_labels(),
        };
        by_holdout && self.engine.minds_copies()
    }

    pub(super) fn holdout(&self) -> Option<&Holdout> {
        self.settings.recipe.holdout().filter(|holdout| self.uses_labels() || holdout.reach().holds_counts)
    }

    /// The column that sets the holdout.
    pub fn holdout_column(&self) -> Option<&Name> {
        self.settings.recipe.holdout()?.column()
    }

    pub fn rows_seen(&self) -> usize {
        self.engine.rows()
    }

    /// The two labels, if they are numbers that are taken for classes.
    pub fn numeric_classes(&self) -> Option<&[f64]> {
        let labels = self.engine.labels();
        labels.classes().and(Some(&labels.values[..])).filter(|values| values.len() == 2)
    }

    pub fn labelled(&self, batch: &Batch) -> Result<Labelled<f64>> {
        batch.table.expect_columns(self.inputs.used.len())?;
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
        self.engine.learn(&self.labelled(batch)?, Call::Fit, &job.silent())?;
        job.advance(batch.table.rows);
        Ok(())
    }

    /// How each row of a batch stands to those that were learned; or nothing if all are new.
    pub fn standings(&self, batch: &Batch, job: &Job) -> Result<Vec<Standing>> {
        self.engine.check(&self.labelled(batch)?, job)
    }

    /// A copy that has learned a batch too, and forgotten nothing for it.
    pub fn advanced(&self, batch: &Batch, job: &Job) -> Result<Self> {
        let mut later = self.clone();
        later.engine.learn(&self.checked(batch, job)?, Call::Trial, job).map(|()| later)
    }

    /// The part of a batch that it uses, which comes before any other columns.
    pub(super) fn used(&self, batch: &Batch) -> Batch {
        let mut used = batch.clone();
        used.table.columns.truncate(self.inputs.used.len());
        used
    }

    fn assigned(&self, table: &Table, held_out: &HeldOut) -> Result<Option<Assigned>> {
        let Some(holdout) = self.holdout() else { return Ok(None) };
        Ok(Some(match *held_out {
            HeldOut::Folds(of) => {
                let count = 1 + *of.iter().max().unwrap_or(&0) as usize;
                Assigned { of: of.to_vec(), count, reach: Reach::default() }
            }
            HeldOut::BySettings(column) => {
                let times = column.filter(|_| holdout.reach().is_ordered);
                let periods = times.map(Periods::of).transpose()?.unwrap_or_default();
                let of = holdout.assign(table, column, &periods, self.settings.shared.seed)?;
                holdout.check(table.rows, of.iter().any(|&fold| fold != of[0]))?;
                Assigned { of, count: holdout.folds(&periods), reach: holdout.reach() }
            }
        }))
    }

    /// Learns a first batch and encodes it, with the label of each row and of its copies held out. Columns after
    /// those that it uses serve to tell copies from rows that are merely alike.
    pub fn fit_transform(&mut self, batch: &Batch, held_out: HeldOut, job: &Job) -> Result<Vec<Feature>> {
        let rows = self.labelled(&self.used(batch))?;
        let assigned = self.assigned(&rows.table, &held_out)?;
        let minds_copies = self.minds_copies() && matches!(held_out, HeldOut::BySettings(_));
        // Counts need no labels, but copies are told by them.
        let kinds = batch.labels().ok().filter(|_| minds_copies && !self.uses_labels()).and_then(two_kinds);
        let labels = kinds.as_ref().unwrap_or(&rows.labels);
        let context = (minds_copies && !labels.is_empty()).then(|| Context {
            table: &batch.table,
            labels,
            holdout: self.settings.recipe.holdout(),
            seed: self.settings.shared.seed,
        });
        let features = self.engine.fit_transform(&rows, assigned, context, &job.silent());
        features.inspect(|_| job.advance(rows.table.rows))
    }

    /// The features of rows that hold the columns used, in their order.
    pub fn transform(&self, table: &Table, job: &Job) -> Result<Vec<Feature>> {
        table.expect_columns(self.inputs.used.len())?;
        self.engine.transform(table, &job.silent()).inspect(|_| job.advance(table.rows))
    }

    /// The same for one row. It needs no thread pool.
    pub fn transform_one(&self, row: &[Value]) -> Result<Vec<Feature>> {
        self.inputs.expect(row.len())?;
        self.engine.transform_one(&self.inputs.used, row)
    }

    /// The same for rows that share some values. If they share all that it reads, there is just one row.
    pub fn transform_candidates(&self, candidates: &TableView, job: &Job) -> Result<Vec<Feature>> {
        match candidates.as_one_row() {
            Some(row) => self.transform_one(&row),
            None => self.engine.transform_apart(&candidates.table(&self.inputs.used)?, &job.silent()),
        }
    }

    /// Adds what another encoder has counted, as if its rows had come after these.
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        match (&self.classes, &other.classes) {
            (Some(ours), Some(theirs)) => ours.check_same(theirs)?,
            (None, None) => {}
            _ => return Err(invalid!("one encoder was fitted on words as labels, and the other on numbers")),
        }
        ensure!(
            self.engine.absorb(&*other.engine)?,
            "only encoders with the same blocks and statistics can be merged, and these differ"
        );
        Ok(())
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>) -> Result<Fitted> {
        let design = self.engine.save(parts)?;
        self.classes.iter().try_for_each(|classes| classes.save(parts))?;
        Ok(Fitted { inputs: self.inputs.clone(), design })
    }

    pub fn load(
        settings: EncoderSettings,
        Fitted { inputs, design }: Fitted,
        archive: &Archive,
    ) -> Result<Self> {
        let engine = settings.recipe.load(design, archive)?;
        inputs.check(&engine.columns())?;
        let classes = archive.has("classes.type").then(|| Classes::load(archive)).transpose()?;
        Ok(Self { settings, inputs, classes, engine })
    }
}

impl Incremental for Encoder {
    type Label = f64;

    fn checked(&self, batch: &Batch, job: &Job) -> Result<Labelled<f64>> {
        let rows = self.labelled(batch)?;
        let standings = self.engine.check(&rows, job)?;
        without_retried(rows, &standings)
    }

    fn step_rows(&self) -> usize {
        STEP_WORK / self.engine.work_per_row().max(1)
    }

    fn learn_step(&mut self, rows: &Labelled<f64>, job: &Job) -> Result<()> {
        self.engine.learn(rows, Call::PartialFit, job)
    }
}
