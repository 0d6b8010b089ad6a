//! Item factors, sorted by falling norm and packed for the scan.

use rayon::prelude::*;

use super::quantized::{QuantizedItems, STEP};
use crate::data::UNSEEN;
use crate::error::{Result, ensure};
use crate::linalg::Matrix;
use crate::memory::filled;
use crate::runtime::{SharedSorts, Tasks};
use crate::simd::{LANES, Line};

#[derive(Clone)]
pub struct Catalogue {
    /// For each panel of sixteen items, a line for each factor.
    pub(super) panels: Vec<Line>,
    pub(super) quantized: Option<QuantizedItems>,
    pub(super) items: Vec<u32>,
    pub(super) norms: Vec<f32>,
    pub(super) factors: usize,
    /// Where each row of the matrix is among `items`, or [`UNSEEN`].
    places: Vec<u32>,
}

pub(super) fn norm(values: &[f32]) -> f32 {
    values.iter().map(|&value| f64::from(value) * f64::from(value)).sum::<f64>().sqrt() as f32
}

impl Catalogue {
    /// Packs the rows of `matrix` that are `allowed`, which are distinct, or else all of them.
    pub fn new(matrix: &Matrix, allowed: Option<&[u32]>) -> Result<Self> {
        let items = allowed.map_or_else(|| (0..matrix.rows() as u32).collect(), <[u32]>::to_vec);
        ensure!(items.iter().all(|&item| (item as usize) < matrix.rows()), "an item is out of range");
        let mut sorted: Vec<_> =
            items.into_par_iter().map(|item| (norm(matrix.values(item as usize)), item)).collect_vec();
        sorted.shared_sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
        let (norms, items): (Vec<f32>, Vec<u32>) = sorted.into_iter().unzip();
        let factors = matrix.factors;
        let mut panels = filled(Line::default(), items.len().div_ceil(STEP * LANES) * STEP * factors)?;
        panels.par_chunks_mut(factors).zip(items.par_chunks(LANES)).run_each(|(panel, items)| {
            for (lane, &item) in items.iter().enumerate() {
                let values = matrix.values(item as usize);
                panel.iter_mut().zip(values).for_each(|(line, &value)| line.0[lane] = value);
            }
        });
        let mut places = vec![UNSEEN; matrix.rows()];
        (0..).zip(&items).for_each(|(place, &item)| places[item as usize] = place);
        let quantized =
            QuantizedItems::pays(factors).then(|| QuantizedItems::new(matrix, &items)).transpose()?;
        Ok(Self { panels, quantized, items, norms, factors, places })
    }

    /// Those of a row of the matrix, if it was packed.
    pub(super) fn factors_of(&self, item: u32) -> Option<impl Iterator<Item = f32>> {
        let place = *self.places.get(item as usize).filter(|&&place| place != UNSEEN)? as usize;
        Some(self.panels[place / LANES * self.factors..].iter().map(move |line| line.0[place % LANES]))
    }

    /// Covers the rounding of the norms and of a dot product, as a share of the norms' product.
    #[inline(always)]
    pub(super) fn rounding(&self) -> f32 {
        2e-7 * (self.factors + 4) as f32
    }
}
