//! An encoder of any kind: its columns, its classes, and its aggregator.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::aggregator::{Aggregator, for_both};
use super::blocks::BlockAggregator;
use super::copies::CopySearch;
use super::history::LearnMode;
use super::settings::{EncoderSettings, TargetType};
use super::{Feature, FoldPolicy, Folds, Holdout, OutputName, RowStatus, Statistic};
use crate::archive::{Archive, Parts, sound};
use crate::data::{
    Batch, ClassLimit, Classes, Column, Header, Incremental, Inputs, Labelled, Periods, Table, TableView,
    Value,
};
use crate::error::{Error, Result, ensure, invalid};
use crate::runtime::Job;
use crate::settings::Clock;

/// The sums of squares of such labels are still finite.
const MAX_LABEL: f64 = 1e100;
/// The rows times the blocks of a step of `update`, which take a fraction of a second.
const STEP_WORK: usize = 1 << 24;
/// Rows that agree in so many more columns are as good as equal, and a wide table is not read whole.
const MAX_OTHER_COLUMNS: usize = 32;

#[derive(Clone)]
pub struct Encoder {
    pub settings: EncoderSettings,
    pub inputs: Inputs,
    pub outputs: Arc<[OutputName]>,
    /// Their codes are their places. None where the labels are numbers: the aggregator then tells two classes from real values.
    pub classes: Option<Classes>,
    aggregator: Aggregator,
}

/// The part of an encoder that is saved as JSON.
#[derive(Deserialize, Serialize)]
pub struct EncoderManifest {
    inputs: Inputs,
    /// Each aggregator has its own type for this.
    design: serde_json::Value,
}

/// The columns to read for training rows.
#[derive(Default)]
pub struct TrainingColumns {
    pub required: Vec<String>,
    /// They tell copies from rows that are merely alike. Any that cannot be read may be left out.
    pub optional: Vec<String>,
}

/// 0 or 1 for each label, if they are of two kinds.
fn two_kinds(labels: &Column) -> Option<Vec<f64>> {
    let keys = labels.keys(0..labels.rows()).ok()?;
    let first = *keys.first()?;
    let second = *keys.iter().find(|&&key| key != first)?;
    keys.iter().map(|&key| (key == first || key == second).then_some(f64::from(key == second))).collect()
}

impl Encoder {
    /// An encoder that has learned nothing. Its `inputs` tell which columns it takes.
    pub fn new(settings: EncoderSettings, header: &Header) -> Result<Self> {
        if header.width.is_some() {
            return Err(Error::Unsupported(
                "sparse input is not supported by the encoders; pass a table of ids".into(),
            ));
        }
        let aggregator = Aggregator::new(&settings, header)?;
        let used = for_both!(&aggregator, own => own.spec.columns());
        let features = HashSet::<&String>::from_iter(&header.features);
        if let Some(name) = used.iter().find(|name| !features.contains(name)) {
            return Err(invalid!("column '{name}' is the label or the weight, so it cannot be in a block"));
        }
        let outputs = for_both!(&aggregator, own => own.outputs());
        let encoder = Self { settings, inputs: header.inputs(used), outputs, classes: None, aggregator };
        encoder.check_names(&encoder.outputs).map(|()| encoder)
    }

    fn check_names(&self, outputs: &[OutputName]) -> Result<()> {
        let mut seen = HashSet::new();
        match self.names_of(outputs, str::to_owned).into_iter().find(|name| !seen.insert(name.clone())) {
            Some(name) => Err(invalid!("two blocks would both make the column '{name}'; drop one")),
            None => Ok(()),
        }
    }

    /// Settles, before the first batch is learned, which columns are lists, and whether the labels are
    /// classes or else numbers.
    pub fn set_up(&mut self, first: &Batch, classes: Option<&Column>, job: &Job) -> Result<()> {
        job.check()?;
        for_both!(&mut self.aggregator, own => own.set_up(&first.table.select_named(&self.inputs.used)?))?;
        if !self.uses_labels() {
            return Ok(());
        }
        self.settings.first_classes(first.labels()?, classes)?.map_or(Ok(()), |classes| self.adopt(classes))
    }

    /// Whether it has means, and takes two labels for classes.
    pub fn has_class_means(&self) -> bool {
        self.uses_labels() && self.settings.target != TargetType::Real
    }

    /// How many classes have a mean each: more than two, or else none.
    pub(super) fn class_outputs(&self) -> usize {
        self.blocks().map_or(0, |blocks| blocks.spec.classes)
    }

    /// Those that it would have after a batch, if that brings any.
    fn classes_after(&self, batch: &Batch) -> Result<Option<Classes>> {
        self.classes.as_ref().map_or(Ok(None), |known| self.settings.classes_with(known, batch.labels()?))
    }

    /// Takes classes that include its own. A refusal changes nothing.
    fn adopt(&mut self, classes: Classes) -> Result<()> {
        let outputs = self.outputs_for(&classes)?;
        if let Aggregator::Blocks(blocks) = &mut self.aggregator
            && classes.count() > 2
        {
            let places =
                self.classes.as_ref().map(|known| classes.places_of(&known.as_column())).transpose()?;
            let places = Vec::from_iter(places.into_iter().flatten().map(|place| place as usize));
            blocks.spread_classes(&places, classes.count());
        }
        (self.outputs, self.classes) = (outputs, Some(classes));
        Ok(())
    }

    /// The classes of both, if each may have more than two and one lacks some of the other's.
    fn classes_with_those_of(&self, other: &Self) -> Result<Option<Classes>> {
        let are_open = [self, other].iter().all(|encoder| encoder.settings.class_limit() == ClassLimit::Many);
        let Some((ours, theirs)) = self.classes.as_ref().zip(other.classes.as_ref()).filter(|_| are_open)
        else {
            return Ok(None);
        };
        let has_more = ours.count() > theirs.count();
        Ok(self.settings.classes_with(ours, &theirs.as_column())?.or_else(|| has_more.then(|| ours.clone())))
    }

    /// The outputs that it would have with these classes.
    fn outputs_for(&self, classes: &Classes) -> Result<Arc<[OutputName]>> {
        let outputs =
            self.settings.outputs_by_class(for_both!(&self.aggregator, own => own.outputs()), classes)?;
        self.check_names(&outputs).map(|()| outputs)
    }

    pub fn has(&self, statistic: Statistic) -> bool {
        self.outputs.iter().any(|output| output.statistic == statistic)
    }

    pub fn uses_labels(&self) -> bool {
        self.outputs.iter().any(|output| output.statistic.uses_labels())
    }

    pub(super) fn blocks(&self) -> Option<&BlockAggregator> {
        if let Aggregator::Blocks(blocks) = &self.aggregator { Some(blocks) } else { None }
    }

    /// Whether a row's features depend on the rows just before it.
    pub fn is_history(&self) -> bool {
        self.blocks().is_none()
    }

    /// For a history: its column of times, their clock, and the latest that it has learned.
    pub fn time_column(&self) -> Option<(String, Clock, f64)> {
        let Aggregator::History(history) = &self.aggregator else { return None };
        Some((history.spec.time.clone(), history.spec.clock, history.end()))
    }

    /// A history counts these rows, whose labels are yet to come, in place of any such rows before. They are in
    /// no mean, and are not saved.
    pub fn await_labels(&mut self, table: &Table, job: &Job) -> Result<()> {
        let Aggregator::History(history) = &mut self.aggregator else { return Ok(()) };
        history.await_labels(&table.select_named(&self.inputs.used)?, job)
    }

    /// None if it would change no output.
    pub(super) fn holdout(&self) -> Option<&Holdout> {
        self.settings.holdout.as_ref().filter(|holdout| self.uses_labels() || holdout.policy().holds_counts)
    }

    /// The names of the outputs, like `site+hour:count`, with their columns as `rename` calls them.
    pub fn output_names(&self, rename: impl Fn(&str) -> String) -> Vec<String> {
        self.names_of(&self.outputs, rename)
    }

    fn names_of(&self, outputs: &[OutputName], rename: impl Fn(&str) -> String) -> Vec<String> {
        let name = |OutputName { block, statistic, window, class }: &OutputName| {
            let block = Vec::from_iter(block.iter().map(|column| rename(column))).join("+");
            let words = [block, format!("{statistic:?}").to_lowercase()]
                .into_iter()
                .chain(window.clone())
                .chain(class.clone());
            Vec::from_iter(words).join(&self.settings.name_separator)
        };
        outputs.iter().map(name).collect()
    }

    /// Its features, each under its name.
    pub fn columns_of(&self, features: Vec<Feature>) -> impl Iterator<Item = Column> + use<> {
        let named = self.output_names(str::to_owned).into_iter().zip(features);
        named.map(|(name, feature)| Column::of(&name, feature.into_array()))
    }

    pub fn rows_seen(&self) -> usize {
        for_both!(&self.aggregator, own => own.rows)
    }

    /// The two labels, if they are numbers that are taken for classes.
    pub fn numeric_classes(&self) -> Option<&[f64]> {
        let labels = match &self.aggregator {
            Aggregator::Blocks(blocks) => &blocks.first().labels,
            Aggregator::History(history) => &history.labels,
        };
        labels.classes().and(Some(&labels.values[..])).filter(|values| values.len() == 2)
    }

    pub fn labelled(&self, batch: &Batch) -> Result<Labelled<f64>> {
        self.labelled_by(self.classes.as_ref(), batch)
    }

    fn labelled_by(&self, classes: Option<&Classes>, batch: &Batch) -> Result<Labelled<f64>> {
        batch.table.expect_columns(self.inputs.used.len())?;
        let table = batch.table.clone();
        let weights = batch.weights()?;
        let labels = match classes {
            _ if !self.uses_labels() => {
                return Ok(Labelled {
                    table,
                    labels: Vec::new(),
                    weights: Vec::new(),
                    exposures: Vec::new(),
                });
            }
            Some(classes) => classes.encode(batch.labels()?, false)?.into_iter().map(f64::from).collect(),
            None => batch.labels()?.numbers_within("label", -MAX_LABEL, MAX_LABEL)?,
        };
        Ok(Labelled { table, labels, weights, exposures: Vec::new() })
    }

    fn learn_rows(&mut self, rows: &Labelled<f64>, mode: LearnMode, job: &Job) -> Result<()> {
        match &mut self.aggregator {
            Aggregator::Blocks(blocks) => blocks.learn(rows, job).map(drop),
            Aggregator::History(history) => history.learn(rows, mode, job),
        }
    }

    /// Counts a batch in. After an error the encoder must be dropped; `update` is the safe, slower way.
    pub fn learn(&mut self, batch: &Batch, job: &Job) -> Result<()> {
        self.admit(batch)?;
        self.learn_rows(&self.labelled(batch)?, LearnMode::Fit, &job.silent())?;
        job.advance(batch.table.rows);
        Ok(())
    }

    /// Refuses rows that could not be learned. Returns the status of each, or nothing if all are new.
    pub fn statuses(&self, rows: &Labelled<f64>, job: &Job) -> Result<Vec<RowStatus>> {
        match &self.aggregator {
            Aggregator::Blocks(blocks) => blocks.check(&rows.table, job).map(|()| Vec::new()),
            Aggregator::History(history) => history.statuses(rows, job),
        }
    }

    /// An encoder that gives later rows the features that they would have had as they came. That is this one,
    /// unless it is a history.
    pub fn looking_ahead(self: &Arc<Self>, batch: &Batch, job: &Job) -> Result<Arc<Self>> {
        let mut later = self.clone();
        if self.is_history() {
            let rows = self.checked(&batch.select_named(&self.inputs.used)?, job)?;
            Arc::make_mut(&mut later).learn_rows(&rows, LearnMode::Lookahead, job)?;
        }
        Ok(later)
    }

    /// The features of some of the `later` rows, which it has not learned, as they would have had them.
    pub fn transform_ahead(self: &Arc<Self>, later: &Batch, some: &Batch, job: &Job) -> Result<Vec<Feature>> {
        self.looking_ahead(later, job)?.transform(&some.table.select_named(&self.inputs.used)?, job)
    }

    /// Whether copies of a row could give its label away, through a mean or through a count.
    fn minds_copies(&self) -> bool {
        match &self.settings.holdout {
            Some(Holdout::Folds(_)) => true,
            Some(holdout) => self.has(Statistic::Count) && !holdout.policy().holds_counts,
            None => !self.uses_labels() && !self.is_history(),
        }
    }

    /// Some of the columns that it does not use, if it looks for copies.
    fn other_columns(&self) -> Vec<String> {
        let used = HashSet::<&String>::from_iter(&self.inputs.used);
        let others = self.inputs.names.iter().filter(|name| !used.contains(name));
        others.take(if self.minds_copies() { MAX_OTHER_COLUMNS } else { 0 }).cloned().collect()
    }

    /// The columns in which rows agree that are equal.
    pub(super) fn with_other_columns(&self, table: &Table) -> Result<Table> {
        let mut selected = table.select_named(&self.inputs.used)?;
        let others = self.other_columns().into_iter().filter_map(|name| table.column(&name).ok().cloned());
        selected.columns.extend(others);
        Ok(selected)
    }

    fn holdout_column(&self, header: &Header) -> Result<Option<String>> {
        let Some(name) = self.settings.holdout.as_ref().and_then(Holdout::column) else { return Ok(None) };
        let name = header.resolve(name)?;
        let is_target = [&header.label, &header.weight].into_iter().flatten().any(|target| *target == name);
        ensure!(!is_target, "column '{name}' is the label or the weight, so it cannot set the holdout");
        Ok(Some(name))
    }

    /// Those that [`Self::fit_transform`] takes, by name.
    pub fn training_columns(&self, header: &Header) -> Result<TrainingColumns> {
        let required = self.inputs.used.iter().cloned().chain(self.holdout_column(header)?).collect();
        Ok(TrainingColumns { required, optional: self.other_columns() })
    }

    fn folds(&self, header: &Header, table: &Table, splitter: Option<&[u32]>) -> Result<Option<Folds>> {
        let Some(holdout) = self.holdout() else { return Ok(None) };
        if let Some(of) = splitter {
            ensure!(of.len() == table.rows, "expected a fold for each row");
            let count = 1 + *of.iter().max().unwrap_or(&0) as usize;
            return Folds::new(of.to_vec(), count, FoldPolicy::default()).map(Some);
        }
        let column = self.holdout_column(header)?.map(|name| table.column(&name)).transpose()?;
        let times = column.filter(|_| holdout.policy().is_ordered);
        let periods = times.map(Periods::of).transpose()?.unwrap_or_default();
        let of = holdout.assign(table, column, &periods, self.settings.seed)?;
        holdout.check(table.rows, of.iter().any(|&fold| fold != of[0]))?;
        Folds::new(of, holdout.folds(&periods), holdout.policy()).map(Some)
    }

    /// Learns a first batch and encodes it, with the label of each row and of its copies held out. `splitter` has
    /// each row's fold, if the settings are not to decide that.
    pub fn fit_transform(
        &mut self,
        header: &Header,
        batch: &Batch,
        splitter: Option<&[u32]>,
        job: &Job,
    ) -> Result<Vec<Feature>> {
        let rows = self.labelled(&batch.select_named(&self.inputs.used)?)?;
        let folds = self.folds(header, &batch.table, splitter)?;
        let minds_copies = self.minds_copies() && (splitter.is_none() || !self.uses_labels());
        // Counts need no labels, but copies are told by them.
        let kinds = batch.labels().ok().filter(|_| minds_copies && !self.uses_labels()).and_then(two_kinds);
        let search = CopySearch {
            table: self.with_other_columns(&batch.table)?,
            labels: kinds.as_ref().unwrap_or(&rows.labels),
            classes: self.class_outputs(),
            has_plain_folds: matches!(self.settings.holdout, Some(Holdout::Folds(_))),
            seed: self.settings.seed,
        };
        let search = Some(search).filter(|search| minds_copies && !search.labels.is_empty());
        let features = match &mut self.aggregator {
            Aggregator::Blocks(blocks) => blocks.fit_transform(&rows, folds, search, &job.silent()),
            Aggregator::History(history) => history.fit_transform(&rows, &job.silent()),
        };
        features.inspect(|_| job.advance(rows.table.rows))
    }

    /// The features that some rows would get from folds of their own, if it had learned nothing else.
    pub fn cross_fit(&self, batch: &Batch, job: &Job) -> Result<Vec<Feature>> {
        let blocks = self.blocks().ok_or_else(|| invalid!("a history has no folds"))?;
        let mut cleared = Self {
            settings: self.settings.clone(),
            inputs: self.inputs.clone(),
            outputs: self.outputs.clone(),
            classes: self.classes.clone(),
            aggregator: Aggregator::Blocks(blocks.cleared()?),
        };
        cleared.fit_transform(&Header::default(), batch, None, job)
    }

    /// The features of rows that hold the columns used, in their order.
    pub fn transform(&self, table: &Table, job: &Job) -> Result<Vec<Feature>> {
        table.expect_columns(self.inputs.used.len())?;
        let features = for_both!(&self.aggregator, own => own.transform(table, &job.silent()));
        features.inspect(|_| job.advance(table.rows))
    }

    /// The same for one row. It needs no thread pool.
    pub fn transform_one(&self, row: &[Value]) -> Result<Vec<Feature>> {
        self.inputs.expect(row.len())?;
        for_both!(&self.aggregator, own => own.transform_one(&self.inputs.used, row))
    }

    /// The same for rows that share some values. If they share all that it reads, there is just one row.
    pub fn transform_candidates(&self, candidates: &TableView, job: &Job) -> Result<Vec<Feature>> {
        let table = || candidates.table(&self.inputs.used);
        match (candidates.as_one_row(), &self.aggregator) {
            (Some(row), _) => self.transform_one(&row),
            (None, Aggregator::Blocks(blocks)) => blocks.transform(&table()?, &job.silent()),
            (None, Aggregator::History(history)) => history.transform_candidates(&table()?, &job.silent()),
        }
    }

    /// Adds what another encoder has counted, as if its rows had come after these.
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        if let Some(all) = self.classes_with_those_of(other)? {
            // On copies, so that a refusal changes nothing.
            let [mut ours, mut theirs] = [&*self, other].map(Self::clone);
            ours.adopt(all.clone())?;
            theirs.adopt(all)?;
            return ours.merge(&theirs).map(|()| *self = ours);
        }
        match (&self.classes, &other.classes) {
            (Some(ours), Some(theirs)) => ours.check_same(theirs)?,
            (None, None) => {}
            _ => return Err(invalid!("one encoder was fitted on words as labels, and the other on numbers")),
        }
        let are_alike = match (&mut self.aggregator, &other.aggregator) {
            (Aggregator::Blocks(ours), Aggregator::Blocks(theirs)) => ours.merge(theirs)?,
            (Aggregator::History(ours), Aggregator::History(theirs)) => ours.merge(theirs)?,
            _ => false,
        };
        ensure!(
            are_alike,
            "only encoders with the same blocks and statistics can be merged, and these differ"
        );
        Ok(())
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>) -> Result<EncoderManifest> {
        let design = for_both!(&self.aggregator, own => own.save(parts)?);
        self.classes.iter().try_for_each(|classes| classes.save(parts))?;
        Ok(EncoderManifest { inputs: self.inputs.clone(), design })
    }

    pub fn load(settings: EncoderSettings, manifest: EncoderManifest, archive: &Archive) -> Result<Self> {
        let EncoderManifest { inputs, design } = manifest;
        let aggregator = Aggregator::load(&settings, design, archive)?;
        inputs.check(&for_both!(&aggregator, own => own.spec.columns()))?;
        let classes = archive.has("classes.type").then(|| Classes::load(archive)).transpose()?;
        let outputs = for_both!(&aggregator, own => own.outputs());
        let mut encoder = Self { settings, inputs, outputs, classes: None, aggregator };
        let count = classes.as_ref().map(Classes::count).filter(|&count| count > 2);
        let are_means = encoder.outputs.iter().all(|output| output.statistic == Statistic::Mean);
        sound("classes", count.unwrap_or(0) == encoder.class_outputs() && (are_means || count.is_none()))?;
        if let Some(classes) = &classes {
            encoder.outputs = encoder.outputs_for(classes)?;
        }
        Ok(Self { classes, ..encoder })
    }
}

impl Incremental for Encoder {
    type Label = f64;

    fn checked(&self, batch: &Batch, job: &Job) -> Result<Labelled<f64>> {
        let more = self.classes_after(batch)?;
        more.iter().try_for_each(|classes| self.outputs_for(classes).map(drop))?;
        let rows = self.labelled_by(more.as_ref().or(self.classes.as_ref()), batch)?;
        let statuses = self.statuses(&rows, job)?;
        if !statuses.contains(&RowStatus::Retried) {
            return Ok(rows);
        }
        let kept = (0..).zip(statuses).filter(|&(_, status)| status != RowStatus::Retried);
        rows.take(&Vec::from_iter(kept.map(|(row, _)| row)))
    }

    fn admit(&mut self, batch: &Batch) -> Result<()> {
        self.classes_after(batch)?.map_or(Ok(()), |classes| self.adopt(classes))
    }

    fn step_rows(&self) -> usize {
        STEP_WORK / for_both!(&self.aggregator, own => own.work_per_row()).max(1)
    }

    fn learn_step(&mut self, rows: &Labelled<f64>, job: &Job) -> Result<()> {
        self.learn_rows(rows, LearnMode::PartialFit, job)
    }
}
