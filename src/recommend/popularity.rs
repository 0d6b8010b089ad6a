//! Items by their number of users or their summed values, alike for everyone.

use std::sync::Arc;

use serde::Serialize;

use super::counts::Scaling;
use super::scorer::Previous;
use super::{Counts, FactorModel, Factors, Histories, Interactions, ItemScorer, Recipe, Record, Settings};
use crate::archive::{Archive, Parts};
use crate::data::Pairs;
use crate::error::Result;
use crate::linalg::Matrix;
use crate::runtime::Job;
use crate::settings::{Arguments, Auto};

#[derive(Serialize)]
struct PopularityRecipe {
    counts: Auto<Counts>,
    seed: u64,
}

struct Popularity(Factors);

pub fn settings(arguments: &Arguments) -> Result<Settings> {
    Settings::read("Popularity", arguments, |given| {
        Ok(PopularityRecipe { counts: Counts::read(&given.or("counts", "auto"))?, seed: given.seed()? })
    })
}

impl Recipe for PopularityRecipe {
    fn scaling(&self, _: &Pairs, has_values: bool) -> Scaling {
        Scaling::new(
            self.counts.fixed().unwrap_or(if has_values { Counts::Raw } else { Counts::Binary }),
            1.0,
        )
    }

    fn learn(
        &self,
        data: &Arc<Interactions>,
        scaling: Scaling,
        _: Option<Previous>,
        _: &Job,
    ) -> Result<Box<dyn ItemScorer>> {
        let users = Matrix::filled(data.users.count(), 1, 1.0)?;
        let items = Matrix::of_column(&scaling.apply(data.histories()).column_sums())?;
        Ok(Box::new(Popularity(Factors::new(users, items))))
    }

    fn load(
        &self,
        data: &Arc<Interactions>,
        _: Scaling,
        _: Record,
        archive: &Archive,
        _: &Job,
    ) -> Result<Box<dyn ItemScorer>> {
        Ok(Box::new(Popularity(Factors::load(archive, data, 1)?)))
    }
}

impl FactorModel for Popularity {
    fn factors(&self) -> Result<&Factors> {
        Ok(&self.0)
    }

    fn fold_in(&self, histories: Histories, _: &Job) -> Result<Matrix> {
        Matrix::filled(histories.pairs.rows(), 1, 1.0)
    }

    fn for_anyone(&self) -> Option<Vec<f32>> {
        Some(self.0.items.view().column(0).to_vec())
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        self.0.save(parts);
    }
}
