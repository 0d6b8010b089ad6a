//! The labels, weights and exposures of a batch, checked against a loss.

use crate::data::{Batch, Labelled};
use crate::error::{Result, ensure};
use crate::loss::{LabelDomain, Loss};

/// The square of a label must fit a 32-bit float, with room for sums.
const MAX_LABEL: f64 = 1e15;
/// Times the largest weight, it still fits a 32-bit float.
const MAX_EXPOSURE: f64 = 1e12;
/// Labels whose mean is more deviations from 0 would lose over a ten-thousandth of one as 32-bit floats.
const FAR_DEVIATIONS: f64 = 1000.0;

/// Each row's exposure, or nothing if all are 1.
pub fn read_exposures(loss: Loss, batch: &Batch) -> Result<Vec<f64>> {
    let Some(exposures) = &batch.exposures else { return Ok(Vec::new()) };
    ensure!(
        loss == Loss::Poisson,
        "exposure= is for a regressor with loss='poisson'; to make some rows count for more, pass sample_weight="
    );
    ensure!(exposures.rows() == batch.table.rows, "expected an exposure for each row");
    exposures.numbers_within("exposure", 0.0, MAX_EXPOSURE)
}

/// A regressor's rows. Those with no exposure say nothing, and get the weight 0.
pub(super) fn read_numbers(loss: Loss, batch: &Batch) -> Result<Labelled<f64>> {
    let LabelDomain::Numbers { least } = loss.labels() else { unreachable!("a regressor has no classes") };
    let mut weights = batch.weights()?;
    let labels = batch.labels()?.numbers_within("label", least.max(-MAX_LABEL), MAX_LABEL)?;
    let exposures = read_exposures(loss, batch)?;
    let Some(column) = &batch.exposures else {
        return Ok(Labelled { table: batch.table.clone(), labels, weights, exposures });
    };
    for (row, (&label, &exposure)) in labels.iter().zip(&exposures).enumerate() {
        let learned = f64::from(exposure as f32);
        if label > MAX_LABEL * learned {
            let problem =
                format!("the exposure is {exposure:?}, in which the label {label:?} cannot have come about");
            return Err(column.refuse(row, problem + "; correct or drop the row"));
        } else if learned == 0.0 {
            weights.resize(labels.len(), 1.0);
            weights[row] = 0.0;
        }
    }
    Ok(Labelled { table: batch.table.clone(), labels, weights, exposures })
}

/// What to subtract from labels like these, so that their differences survive as 32-bit floats. Nearly always 0.
pub(super) fn origin_of(rows: &Labelled<f64>) -> f64 {
    let has_weight = |row: usize| rows.weights.get(row).is_none_or(|&weight| weight > 0.0);
    let labels = || (0..rows.labels.len()).filter(|&row| has_weight(row)).map(|row| rows.labels[row]);
    // From one of them, equal labels have exactly no variance.
    let Some(first) = labels().next() else { return 0.0 };
    let count = labels().count() as f64;
    let gap = labels().map(|label| label - first).sum::<f64>() / count;
    let deviation = (labels().map(|label| (label - first - gap).powi(2)).sum::<f64>() / count).sqrt();
    let mean = first + gap;
    if deviation > 0.0 && mean.abs() > FAR_DEVIATIONS * deviation { mean } else { 0.0 }
}

/// The rows as they are learned, with their labels counted from an origin.
pub(super) fn narrowed(rows: Labelled<f64>, origin: f64) -> Labelled<f32> {
    let narrow = |numbers: Vec<f64>| numbers.into_iter().map(|number| number as f32).collect();
    Labelled {
        table: rows.table,
        labels: rows.labels.into_iter().map(|label| (label - origin) as f32).collect(),
        weights: narrow(rows.weights),
        exposures: narrow(rows.exposures),
    }
}

impl Labelled<f32> {
    /// A row's label for an exposure of 1, and its weight times its exposure. Under the Poisson loss they say the same.
    pub(super) fn rate_and_weight(&self, row: usize) -> (f32, f32) {
        let weight = *self.weights.get(row).unwrap_or(&1.0);
        let exposure = *self.exposures.get(row).unwrap_or(&1.0);
        (if exposure > 0.0 { self.labels[row] / exposure } else { 0.0 }, weight * exposure)
    }
}
