//! Items by their number of users or their summed values, alike for everyone.

use super::algorithm::*;

#[derive(Serialize)]
struct Popularity {
    counts: Auto<CountTransform>,
    seed: u64,
}

/// One factor: 1 for every user, and its popularity for an item.
struct PopularityScorer(Factors);

pub fn settings(arguments: &Arguments) -> Result<RecommenderSettings> {
    RecommenderSettings::read("Popularity", arguments, |given| {
        Ok(Popularity { counts: CountTransform::read(&given.or("counts", "auto"))?, seed: given.seed()? })
    })
}

impl RecommenderAlgorithm for Popularity {
    fn scaling(&self, _: &Pairs, has_values: bool) -> Scaling {
        let auto = if has_values { CountTransform::Raw } else { CountTransform::Binary };
        Scaling::new(self.counts.fixed().unwrap_or(auto), 1.0)
    }

    fn fit(&self, train: &ScaledLog, _: Option<WarmStart>, _: &Job) -> Result<DynScorer> {
        let users = Matrix::filled(train.data.users.count(), 1, 1.0)?;
        let items = Matrix::of_column(&train.pairs().column_sums())?;
        Ok(Arc::new(PopularityScorer(Factors::new(users, items))))
    }

    fn load(&self, train: &ScaledLog, _: Value, archive: &Archive, _: &Job) -> Result<DynScorer> {
        Ok(Arc::new(PopularityScorer(Factors::load(archive, &train.data, 1)?)))
    }
}

impl ItemScorer for PopularityScorer {
    fn factors(&self) -> Result<Option<&Factors>> {
        Ok(Some(&self.0))
    }

    fn fold_in(&self, queries: Queries, _: &Job) -> Result<Matrix> {
        Matrix::filled(queries.pairs.rows(), 1, 1.0)
    }

    fn popularity(&self) -> Option<Vec<f32>> {
        Some(self.0.items.view().column(0).to_vec())
    }
}
