//! A posterior is the [`Scorer`] of `Effects`.

use super::posterior::Posterior;
use crate::archive::Parts;
use crate::data::TableView;
use crate::error::Result;
use crate::features::Schema;
use crate::predict::scorer::{Detail, Scorer};
use crate::runtime::Job;

impl Scorer for Posterior {
    fn score(&self, schema: &Schema, input: &TableView, job: &Job) -> Result<Vec<f32>> {
        let encoded = schema.encode_view(input, &self.config)?;
        Ok(self.scores(&self.beliefs_where(&encoded.rows, &|field| encoded.varies(field), job)?))
    }

    fn term_names(&self, schema: &Schema) -> Vec<String> {
        let name = |columns: Vec<usize>| {
            Vec::from_iter(columns.iter().map(|&column| &*schema.columns[column].name)).join("+")
        };
        self.terms().into_iter().map(name).collect()
    }

    fn explain(&self, schema: &Schema, input: &TableView, job: &Job) -> Result<Vec<f32>> {
        self.contributions(&schema.encode_view(input, &self.config)?.rows, job)
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>, detail: Detail) -> Result<()> {
        self.save_priors(parts);
        parts.put("rows", vec![self.learned, self.learned_at_variances]);
        for (place, table) in self.tables.iter().enumerate() {
            table.save(parts, &format!("block.{place}"), detail);
        }
        Ok(())
    }
}
