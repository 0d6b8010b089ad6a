//! Items by their number of users, alike for everyone.

use std::sync::Arc;

use serde::Serialize;

use super::counts::Scaling;
use super::scorer::Previous;
use super::{FactorModel, Factors, Interactions, ItemScorer, Recipe, Record, Settings};
use crate::archive::{Archive, Parts};
use crate::data::Pairs;
use crate::error::Result;
use crate::linalg::Matrix;
use crate::runtime::Job;
use crate::settings::Arguments;

#[derive(Serialize)]
struct PopularityRecipe {
    seed: u64,
}

struct Popularity(Factors);

pub fn settings(arguments: &Arguments) -> Result<Settings> {
    Settings::read("Popularity", arguments, |given| Ok(PopularityRecipe { seed: given.seed()? }))
}

/// One factor for each item: its number of users.
pub(super) fn users_by_item(pairs: &Pairs) -> Result<Matrix> {
    let users = pairs.column_sizes();
    Matrix::build(users.len(), 1, |item, factor| factor[0] = users[item] as f32)
}

impl Recipe for PopularityRecipe {
    fn scaling(&self, _: &Pairs) -> Scaling {
        Scaling::NONE
    }

    fn iterations(&self, _: bool) -> Option<usize> {
        None
    }

    fn learn(
        &self,
        data: &Arc<Interactions>,
        _: Scaling,
        _: Option<Previous>,
        _: &Job,
    ) -> Result<Box<dyn ItemScorer>> {
        let users = Matrix::filled(data.users.count(), 1, 1.0)?;
        Ok(Box::new(Popularity(Factors::new(users, users_by_item(&data.pairs)?))))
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

    fn fold_in(&self, histories: &Pairs, _: &Job) -> Result<Matrix> {
        Matrix::filled(histories.rows(), 1, 1.0)
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        self.0.save(parts);
    }
}
