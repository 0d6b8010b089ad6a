//! What a fit decides from its first rows, and revises once it has surveyed them all.

use super::events::taken;
use super::moments::Moments;
use super::repeats::Repeats;
use super::survey::Survey;
use super::weighing::WeightSums;
use super::{SinglePredictor, Objective};
use crate::data::{Header, Labelled, WINDOW};
use crate::error::Result;
use crate::features::SAMPLE_ROWS;
use crate::features::Schema;
use crate::loss::Loss;
use crate::runtime::Job;

/// A mean of the weights, or a spread of the labels, that is off by less than this factor makes the same model.
const NEAR: f64 = 1.5;

impl SinglePredictor {
    /// Columns as some rows would have them, labels and all.
    fn schema_for(&self, header: &Header, rows: &Labelled<f32>, job: &Job) -> Result<Schema> {
        let mut schema =
            self.settings.recipe.schema(&self.settings.shared.roles, header, &rows.table, job)?;
        schema.review(rows, false);
        Ok(schema)
    }

    /// Takes in the first rows of a fit that will be surveyed.
    pub(super) fn decide_from(&mut self, first: &Labelled<f32>) {
        self.schema.review(&first.slice(0..first.table.rows.min(SAMPLE_ROWS)), false);
        let window = 0..first.table.rows.min(WINDOW);
        let weights = first.weights.get(window.clone()).unwrap_or_default();
        self.weight_sums = WeightSums::of(self.objective.link, &first.labels[window], weights);
    }

    /// Changes whatever the survey of all the rows proves wrong, and tells whether there was any.
    pub(super) fn revise(
        &mut self,
        header: &Header,
        survey: &Survey,
        sample: Option<&Labelled<f32>>,
        job: &Job,
    ) -> Result<bool> {
        let mut is_changed = false;
        // A sample can hold values that the first rows could not be read with; those are refused with their row.
        let better = sample.filter(|_| survey.rows() > SAMPLE_ROWS).and_then(|sample| {
            self.schema_for(header, sample, job).ok().map(|schema| (schema.columns, &sample.table.columns))
        });
        for (field, (other, column)) in self
            .schema
            .columns
            .iter_mut()
            .zip(better.into_iter().flat_map(|(fields, columns)| fields.into_iter().zip(columns)))
        {
            if !field.serves(&other, column).unwrap_or(true) {
                *field = other;
                is_changed = true;
            }
        }
        let [now, right] = [self.factors_for(&self.weight_sums)?, self.factors_for(&survey.sums)?];
        let is_near = |ratio: f64| (NEAR.recip()..NEAR).contains(&ratio);
        let keeps_balance = (now[0] * right[1] / (now[1] * right[0]) - 1.0).abs() < 1e-9;
        if !is_near(now[0].max(now[1]) / right[0].max(right[1])) || !keeps_balance && !now.contains(&0.0) {
            self.weight_sums = survey.sums;
            is_changed = true;
        }
        if self.objective.link != Loss::Logistic {
            let fitting = Objective::of_values(self.objective.link, &survey.moments);
            if !is_near(fitting.spread_over(self.objective))
                || self.objective.distance(survey.moments.mean) > NEAR - 1.0
            {
                self.objective = fitting;
                is_changed = true;
            }
        }
        Ok(is_changed)
    }

    /// Takes in what a census of all the rows found. `sums` are of their weights as given.
    pub(super) fn adopt(
        &mut self,
        repeats: &Repeats,
        sums: WeightSums,
        header: &Header,
        first: &Labelled<f32>,
        job: &Job,
    ) -> Result<()> {
        if !matches!(repeats, Repeats::None) {
            self.weight_sums = repeats.sums(sums);
        }
        if let Repeats::Copies { weights, .. } = repeats {
            // Among copies, no id is unique, and every whole number comes again.
            let kept = (0..first.table.rows.min(SAMPLE_ROWS) as u32)
                .filter(|&row| weights.get(row as usize) > Some(&0.0));
            let distinct = self.schema_for(header, &taken(first, &Vec::from_iter(kept))?, job)?;
            self.schema.adopt_ids(distinct);
        }
        Ok(())
    }

    /// Takes in a batch that is all that is known of the rows to come, before it is learned. A regressor forgets
    /// what it learned on another scale, unless it `stores_rows`, and so has learned nothing.
    pub(super) fn review(
        &mut self,
        rows: &Labelled<f32>,
        repeats: &Repeats,
        stores_rows: bool,
    ) -> Result<()> {
        self.schema.review(rows, true);
        self.weight_sums.add(repeats.sums(self.sums_of(rows)));
        let review = |moments: &mut Moments| moments.review(self.objective, &rows.labels, &rows.weights);
        if let Some(objective) = self.moments.as_mut().and_then(review) {
            self.objective = objective;
            match self.scorer.learner_mut() {
                Some(learner) if stores_rows => learner.set_objective(objective),
                _ => self.forget()?,
            }
        }
        Ok(())
    }

    /// Starts its parameters anew.
    pub(super) fn forget(&mut self) -> Result<()> {
        self.schema.check()?;
        self.scorer = self.settings.recipe.start(&self.schema, &self.settings.shared, self.objective)?;
        Ok(())
    }
}
