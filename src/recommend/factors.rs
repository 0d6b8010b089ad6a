//! The factors of a model whose score is the dot product of a user's and an item's.

use std::borrow::Cow;

use serde::Serialize;

use super::log::{CountTransform, Interactions, Scaling};
use crate::archive::{Archive, Parts};
use crate::data::{Key, Pairs};
use crate::error::{Result, counted, ensure};
use crate::hash::{Purpose, combine, unit};
use crate::linalg::Matrix;
use crate::rank::{Catalogue, DotProducts, DynScores};
use crate::runtime::Cached;
use crate::settings::{Auto, Reader};

/// More are taken for a slip, which would exhaust the memory.
const MAX_FACTORS: usize = 1024;

/// The settings that HPF, ALS and NMF share.
#[derive(Clone, Copy, Serialize)]
pub struct FactorSettings {
    pub factors: usize,
    counts: Auto<CountTransform>,
    scale: f64,
    pub seed: u64,
}

impl FactorSettings {
    pub fn read<'a>(given: &'a Reader<'a>, factors: usize, counts: &str) -> Result<Self> {
        let factors = given.or("factors", factors).whole(1, 10u64.pow(15))? as usize;
        ensure!(
            factors <= MAX_FACTORS,
            "factors={factors} would need {} GiB of memory for a million users; the most is {MAX_FACTORS}",
            counted((factors as f64 * 4e6 / f64::from(1 << 30)).round() as usize)
        );
        Ok(Self {
            factors,
            counts: CountTransform::read(&given.or("counts", counts))?,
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

struct UnitVectors {
    matrix: Matrix,
    catalogue: Catalogue,
}

impl UnitVectors {
    fn of(factors: &Matrix) -> Result<Self> {
        let matrix = Matrix::build(factors.rows(), factors.factors, |row, unit| {
            let values = factors.values(row).iter().map(|&value| f64::from(value));
            let length = values.clone().map(|value| value * value).sum::<f64>().sqrt().max(1e-30);
            unit.iter_mut().zip(values).for_each(|(part, value)| *part = (value / length) as f32);
        })?;
        Ok(Self { catalogue: Catalogue::new(&matrix, None)?, matrix })
    }

    fn cosines(&self) -> Result<DynScores<'_>> {
        Ok(Box::new(DotProducts::new(Cow::Borrowed(&self.matrix), Cow::Borrowed(&self.catalogue))?))
    }
}

pub struct Factors {
    pub users: Matrix,
    pub items: Matrix,
    catalogue: Cached<Catalogue>,
    unit_items: Cached<UnitVectors>,
    unit_users: Cached<UnitVectors>,
}

impl Factors {
    pub fn new(users: Matrix, items: Matrix) -> Self {
        let (catalogue, unit_items, unit_users) = Default::default();
        Self { users, items, catalogue, unit_items, unit_users }
    }

    /// The scores of any users' factors: for all the items, or `only` some.
    pub fn scores<'a>(&'a self, users: Cow<'a, Matrix>, only: Option<&[u32]>) -> Result<DynScores<'a>> {
        let catalogue = match only {
            Some(_) => Cow::Owned(Catalogue::new(&self.items, only)?),
            None => Cow::Borrowed(self.catalogue.get(|| Catalogue::new(&self.items, None))?),
        };
        Ok(Box::new(DotProducts::new(users, catalogue)?))
    }

    pub fn user_cosines(&self) -> Result<DynScores<'_>> {
        self.unit_users.get(|| UnitVectors::of(&self.users))?.cosines()
    }

    pub fn item_cosines(&self) -> Result<DynScores<'_>> {
        self.unit_items.get(|| UnitVectors::of(&self.items))?.cosines()
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        self.users.save(parts, "user_factors");
        self.items.save(parts, "item_factors");
    }

    pub fn load(archive: &Archive, data: &Interactions, factors: usize) -> Result<Self> {
        let users = Matrix::load(archive, "user_factors", data.users.count(), factors)?;
        Ok(Self::new(users, Matrix::load(archive, "item_factors", data.items.count(), factors)?))
    }
}
