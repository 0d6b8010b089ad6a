//! Teaching a chain more rows. A batch holds the columns that the chain uses, by name, and may have others.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::NullArray;

use super::fitted::{Chain, ChainStep};
use crate::data::{Batch, ClassLimit, Column, Incremental, Table};
use crate::encode::{Encoder, Feature, Holdout, RowStatus, Statistic};
use crate::error::{Result, invalid};
use crate::model::Model;
use crate::predict::Predictor;
use crate::runtime::Job;

/// Fewer rows may all fall in one fold.
const MIN_ROWS_TO_FOLD: usize = 50;

/// The rows whose status is at most `worst`.
fn rows_up_to(worst: RowStatus, batch: &Batch, statuses: &[RowStatus]) -> Result<Batch> {
    let rows =
        Vec::from_iter((0..).zip(statuses).filter(|(_, status)| **status <= worst).map(|(row, _)| row));
    if rows.len() == statuses.len() { Ok(batch.clone()) } else { batch.take(&rows) }
}

/// The features of the `served` ones among `new` rows, without their own labels.
fn features(encoder: &Arc<Encoder>, new: &Batch, served: &Batch, job: &Job) -> Result<Vec<Feature>> {
    let from_earlier = encoder.transform_ahead(new, served, job)?;
    let has_folds = matches!(encoder.settings.holdout, Some(Holdout::Folds(_)));
    if !has_folds || served.table.rows < MIN_ROWS_TO_FOLD.max(2 * encoder.rows_seen()) {
        return Ok(from_earlier);
    }
    // The earlier rows are too few to give features like those that the model will be asked about.
    let outputs = encoder.outputs.iter().zip(from_earlier).zip(encoder.cross_fit(served, job)?);
    Ok(outputs
        .map(|((output, old), own)| if output.statistic == Statistic::Id { old } else { own })
        .collect())
}

impl Chain<Model> {
    /// Refuses a third class, if the model has learned from means that stand for the second of two.
    fn check_classes(&self, batch: &Batch) -> Result<()> {
        let Some(classes) = self.classes().filter(|classes| classes.count() == 2) else { return Ok(()) };
        let labels = batch.labels()?;
        if self.encoders().any(|encoder| encoder.has_class_means())
            && classes.with_new(ClassLimit::Many, labels)?.is_some()
        {
            let cure = "the chain's encoders have means of two classes, so a model of more needs classes= with its first rows";
            classes.places_of(labels).map_err(|error| invalid!("{error}; {cure}"))?;
        }
        Ok(())
    }

    /// Refuses a batch that [`Self::update`] would, without the work of encoding it.
    pub fn check_update(&self, batch: &Batch, job: &Job) -> Result<()> {
        self.check_classes(batch)?;
        let mut table = batch.table.select_named(&self.inputs().used)?;
        for ChainStep { encoder, outputs, .. } in &self.steps {
            encoder.checked(&batch.select_named(&encoder.inputs.used)?, job)?;
            let unknown = |name: &String| Column::of(name, Arc::new(NullArray::new(batch.table.rows)));
            table.columns.extend(outputs.iter().map(unknown));
        }
        let Model::Predictor(model) = &self.model else { return Err(self.model.cannot_learn()) };
        model.checked(&Batch { table: table.select(&self.places), ..batch.clone() }, job).map(drop)
    }

    /// As [`Encoder::await_labels`], for each history.
    pub fn await_labels(&mut self, table: &Table, job: &Job) -> Result<()> {
        let mut histories = self.steps.iter_mut().filter(|step| step.encoder.is_history());
        histories.try_for_each(|step| Arc::make_mut(&mut step.encoder).await_labels(table, job))
    }

    /// Copies of the encoders that have learned a batch, and the rows that the model should learn.
    pub fn prepare_update(&self, batch: &Batch, job: &Job) -> Result<(Vec<Arc<Encoder>>, Batch)> {
        self.check_classes(batch)?;
        let mut statuses = vec![RowStatus::New; batch.table.rows];
        for encoder in self.encoders().filter(|encoder| encoder.is_history()) {
            let own =
                encoder.statuses(&encoder.labelled(&batch.select_named(&encoder.inputs.used)?)?, job)?;
            statuses.iter_mut().zip(own).for_each(|(worst, own)| *worst = own.max(*worst));
        }
        let new = rows_up_to(RowStatus::TooLate, batch, &statuses)?;
        let served = rows_up_to(RowStatus::New, batch, &statuses)?;
        let mut table = served.table.select_named(&self.inputs().used)?;
        let mut updated = Vec::new();
        for ChainStep { encoder, outputs, .. } in &self.steps {
            let mut copy = Encoder::clone(encoder);
            copy.update(&new.select_named(&encoder.inputs.used)?, job)?;
            let mut earlier = encoder.clone();
            if copy.outputs.len() > outputs.len() {
                Arc::make_mut(&mut earlier).admit(&new)?;
            }
            updated.push(Arc::new(copy));
            // The model cannot gain a column for a new class.
            let known = HashSet::<&String>::from_iter(outputs);
            let columns = earlier.columns_of(features(&earlier, &new, &served, job)?);
            table.columns.extend(columns.filter(|column| known.contains(&column.name)));
        }
        Ok((updated, Batch { table: table.select(&self.places), ..served }))
    }

    /// Rows that a history knows for a retry are skipped, and one that is too late for its features teaches only
    /// the encoders. If any part refuses the batch, none learns it.
    pub fn update(&mut self, batch: &Batch, job: &Job) -> Result<()> {
        let (encoders, rows) = self.prepare_update(batch, &job.silent())?;
        let Model::Predictor(model) = &mut self.model else { return Err(self.model.cannot_learn()) };
        Arc::make_mut(model).update(&rows, job)?;
        // A new class changes what a chain keeps of its parts.
        *self = Self::new(self.settings.clone(), encoders, self.model.clone())?;
        Ok(())
    }

    /// A chain that scores later rows as it would have when they came: its histories have gone through them.
    pub fn looking_ahead(&self, batch: &Batch, job: &Job) -> Result<Self> {
        let mut later = self.clone();
        for step in &mut later.steps {
            step.encoder = step.encoder.looking_ahead(batch, job)?;
        }
        Ok(later)
    }
}
