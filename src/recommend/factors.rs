//! Models whose score is the dot product of a user's factors and an item's.

use std::any::Any;
use std::borrow::Cow;
use std::sync::Arc;

use serde::Serialize;

use super::counts::{Counts, Scaling};
use super::{Histories, Interactions, ItemScorer, Recommender, Record};
use crate::archive::{Archive, Parts};
use crate::data::{Key, Pairs};
use crate::error::{Result, counted, ensure};
use crate::hash::{Purpose, combine, unit};
use crate::linalg::Matrix;
use crate::rank::{Catalogue, DotProducts, Scores, pair_scores};
use crate::runtime::{Cached, Job};
use crate::settings::{Auto, Reader};

const MAX_FACTORS: usize = 1024;

#[derive(Clone, Copy)]
pub enum Side {
    Users,
    Items,
}

impl Side {
    /// The two sides take different seeds, since a user and an item may have the same id.
    pub fn seed(self, seed: u64) -> u64 {
        match self {
            Self::Users => seed,
            Self::Items => seed ^ (1 << 63),
        }
    }
}

/// The settings that HPF, ALS and NMF share.
#[derive(Clone, Copy, Serialize)]
pub(super) struct Factoring {
    pub factors: usize,
    counts: Auto<Counts>,
    scale: f64,
    pub seed: u64,
}

impl Factoring {
    pub fn read<'a>(given: &'a Reader<'a>, factors: usize, counts: &str) -> Result<Self> {
        let factors = given.or("factors", factors).whole(1, 10u64.pow(15))? as usize;
        ensure!(
            factors <= MAX_FACTORS,
            "factors={factors} would need {} GiB of memory for a million users; the most is {MAX_FACTORS}",
            counted((factors as f64 * 4e6 / f64::from(1 << 30)).round() as usize)
        );
        Ok(Self {
            factors,
            counts: Counts::read(&given.or("counts", counts))?,
            scale: given.or("scale", 1.0).number(1e-9, 1e9)?,
            seed: given.seed()?,
        })
    }

    pub fn scaling(&self, pairs: &Pairs) -> Scaling {
        Scaling::choose(self.counts, self.scale as f32, pairs)
    }
}

/// Uniform numbers in a range that depend on the seed and each row's id, not on its place.
pub fn noise(keys: &[Key], factors: usize, range: std::ops::Range<f32>, seed: u64) -> Result<Matrix> {
    let seed = Purpose::Start.seed(seed);
    Matrix::build(keys.len(), factors, |row, values| {
        let seed = combine(seed, keys[row]);
        for (factor, value) in (0..).zip(values) {
            *value = range.start + (range.end - range.start) * unit(combine(seed, factor));
        }
    })
}

/// Factors at unit length.
struct Directions {
    matrix: Matrix,
    catalogue: Catalogue,
}

impl Directions {
    fn of(factors: &Matrix) -> Result<Self> {
        let matrix = Matrix::build(factors.rows(), factors.factors, |row, direction| {
            let values = factors.values(row).iter().map(|&value| f64::from(value));
            let length = values.clone().map(|value| value * value).sum::<f64>().sqrt().max(1e-30);
            direction.iter_mut().zip(values).for_each(|(part, value)| *part = (value / length) as f32);
        })?;
        Ok(Self { catalogue: Catalogue::new(&matrix, None)?, matrix })
    }

    fn cosines(&self) -> Result<DotProducts<'_>> {
        DotProducts::new(Cow::Borrowed(&self.matrix), Cow::Borrowed(&self.catalogue))
    }
}

pub struct Factors {
    pub users: Matrix,
    pub items: Matrix,
    catalogue: Cached<Catalogue>,
    item_directions: Cached<Directions>,
    user_directions: Cached<Directions>,
}

impl Factors {
    pub fn new(users: Matrix, items: Matrix) -> Self {
        Self {
            users,
            items,
            catalogue: Cached::default(),
            item_directions: Cached::default(),
            user_directions: Cached::default(),
        }
    }

    /// The scores of any queries for the items.
    pub(super) fn against<'a>(
        &'a self,
        queries: Cow<'a, Matrix>,
        allowed: Option<&[u32]>,
    ) -> Result<DotProducts<'a>> {
        let catalogue = match allowed {
            Some(_) => Cow::Owned(Catalogue::new(&self.items, allowed)?),
            None => Cow::Borrowed(self.catalogue.get(|| Catalogue::new(&self.items, None))?),
        };
        DotProducts::new(queries, catalogue)
    }

    pub(super) fn user_cosines(&self) -> Result<DotProducts<'_>> {
        self.user_directions.get(|| Directions::of(&self.users))?.cosines()
    }

    pub(super) fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        self.users.save(parts, "user_factors");
        self.items.save(parts, "item_factors");
    }

    pub(super) fn load(archive: &Archive, data: &Interactions, factors: usize) -> Result<Self> {
        let users = Matrix::load(archive, "user_factors", data.users.count(), factors)?;
        Ok(Self::new(users, Matrix::load(archive, "item_factors", data.items.count(), factors)?))
    }
}

/// All that such a model need say to be an [`ItemScorer`].
pub trait FactorModel: Any + Send + Sync {
    fn factors(&self) -> Result<&Factors>;

    /// Factors for new users, with the items held fixed. The values of `histories` are not yet scaled.
    fn fold_in(&self, histories: Histories, job: &Job) -> Result<Matrix>;

    fn for_anyone(&self) -> Option<Vec<f32>> {
        None
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>);

    fn record(&self) -> Record {
        Record::default()
    }

    fn members(&self) -> &[Arc<Recommender>] {
        &[]
    }
}

impl<T: FactorModel> ItemScorer for T {
    fn scores<'a>(
        &'a self,
        histories: Option<Histories<'a>>,
        allowed: Option<&[u32]>,
        job: &Job,
    ) -> Result<Box<dyn Scores + 'a>> {
        let factors = self.factors()?;
        let queries = match histories {
            Some(histories) => Cow::Owned(self.fold_in(histories, job)?),
            None => Cow::Borrowed(&factors.users),
        };
        Ok(Box::new(factors.against(queries, allowed)?))
    }

    fn similarities(&self, _: &Job) -> Result<Box<dyn Scores + '_>> {
        let factors = self.factors()?;
        Ok(Box::new(factors.item_directions.get(|| Directions::of(&factors.items))?.cosines()?))
    }

    fn for_anyone(&self) -> Option<Vec<f32>> {
        FactorModel::for_anyone(self)
    }

    fn pair_scores(&self, users: &[u32], items: &[u32], job: &Job) -> Result<Vec<f32>> {
        let factors = self.factors()?;
        pair_scores(&factors.users, &factors.items, users, items, job)
    }

    fn as_factor_model(&self) -> Option<&dyn FactorModel> {
        Some(self)
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        FactorModel::save(self, parts);
    }

    fn record(&self) -> Record {
        FactorModel::record(self)
    }

    fn members(&self) -> &[Arc<Recommender>] {
        FactorModel::members(self)
    }
}
