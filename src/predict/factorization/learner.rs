//! FM and FFM as a scorer and a learner.

use std::sync::Arc;

use rayon::prelude::*;

use super::model::FactorizationMachine;
use super::vocabulary::FieldVocabulary;
use crate::archive::{Archive, Parts};
use crate::data::TableView;
use crate::error::Result;
use crate::features::{Rows, Schema};
use crate::loss::MeanLoss;
use crate::predict::gradient::learner::Learner;
use crate::predict::gradient::scaled_loss::ScaledLoss;
use crate::predict::sampling::{HoldoutSplit, TrainingRows};
use crate::predict::{Detail, Objective, Scorer};
use crate::runtime::Job;
use crate::simd::LANES;

impl Scorer for FactorizationMachine {
    fn score(&self, schema: &Schema, input: &TableView, job: &Job) -> Result<Vec<f32>> {
        let encoded = schema.encode_view(input, self)?;
        self.score_where(&encoded.rows, |field| encoded.varies(field), job)
    }

    fn term_names(&self, schema: &Schema) -> Vec<String> {
        let fields = schema.field_names();
        let mut names = fields.clone();
        for (place, left) in fields.iter().enumerate().filter(|_| self.config.field_aware) {
            names.extend(fields[place + 1..].iter().map(|right| format!("{left}+{right}")));
        }
        names
    }

    fn explain(&self, schema: &Schema, input: &TableView, job: &Job) -> Result<Vec<f32>> {
        self.explain_rows(&schema.encode_view(input, self)?.rows, job)
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>, detail: Detail) -> Result<()> {
        self.save_parameters(parts, detail);
        Ok(())
    }
}

impl Learner for FactorizationMachine {
    const HAS_VOCABULARY: bool = true;

    fn score_rows(&self, rows: &Rows, job: &Job) -> Result<Vec<f32>> {
        self.score_where(rows, |_| true, job)
    }

    fn learn(&mut self, blocks: &[&Rows], loss: &mut MeanLoss, job: &Job) -> Result<()> {
        self.learn_blocks(blocks, loss, job)
    }

    /// It has learned nothing yet, since it sees all its rows first.
    fn set_objective(&mut self, objective: Objective) -> Result<()> {
        self.config.loss = ScaledLoss::new(objective);
        Ok(())
    }

    fn work_per_row(&self, schema: &Schema) -> usize {
        schema.fields() * self.config.parameters(schema.fields()).next_multiple_of(LANES)
    }

    fn encode_new(&mut self, rows: &TrainingRows, job: &Job) -> Result<Vec<HoldoutSplit>> {
        self.encode_and_count(rows, self.config.min_count, job)
    }

    fn allocate_weights(&mut self) -> Result<()> {
        self.allocate()
    }

    fn resolve_ids(&self, rows: &mut Rows) {
        self.resolve_provisional_ids(rows);
    }

    fn count_values(&mut self, rows: &TrainingRows, job: &Job) -> Result<()> {
        self.encode_and_count(rows, u32::MAX, job).map(drop)
    }

    fn add_counts(&mut self, saved: &Archive, job: &Job) -> Result<()> {
        let min_count = self.config.min_count;
        Arc::make_mut(&mut self.vocabularies).par_iter_mut().enumerate().try_for_each(
            |(field, vocabulary)| {
                let (keys, counts) = FieldVocabulary::load_rare(saved, &format!("field.{field}"))?;
                vocabulary.add_counts(&keys, counts.into_iter(), min_count, job).map(drop)
            },
        )
    }
}
