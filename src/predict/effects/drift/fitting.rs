//! A first fit in time. The blocks have been chosen without it, and a trial pass in its order learns the variances
//! of their fading effects.
//!
//! If those predict each next row no better than effects that only last, the fit without time stands, since its
//! shuffled passes learn a little more.

use super::chronology::Chronology;
use super::effects::Drift;
use crate::error::Result;
use crate::loss::MeanLoss;
use crate::predict::effects::events::FitRows;
use crate::predict::effects::{EncodedRows, Posterior, PreparedRows, resolution};
use crate::runtime::{Job, join};

/// The variances are learned from at most so many rows, a random sample.
const SAMPLED_ROWS: usize = 1 << 19;
/// Where the earliest so many of them show a clear gain, they are enough.
const FEW_ROWS: usize = 1 << 16;
/// The log-likelihood that a drift must gain. The variances were chosen on the same rows, and win about so much by chance.
const LEAST_GAIN: f64 = 6.0;
/// The first trial pays for starting from wrong variances. If it saves this share of the loss even so, it is the last.
const CLEAR_GAIN: f64 = 0.01;
/// Without time, a drift counts as noise. So numbers get more trials for as long as one lowers that by this share.
const UNSETTLED_SHARE: f32 = 0.2;
const MOST_TRIALS: usize = 6;

/// What a sample says of a log's drift.
pub struct FoundDrift {
    /// With the variances that were learned, and no rows.
    pub rewound: Posterior,
    /// The share of the loss that fading effects save. It is 0 if they may do so by chance.
    pub gain: f64,
    /// The rows of the sample, which are the first, by rising time.
    pub order: Vec<u32>,
}

/// The losses of a pass with fading effects and of one without, and what the first has learned.
struct FirstTrials {
    fading: MeanLoss,
    lasting: MeanLoss,
    rewound: Posterior,
}

impl Posterior {
    /// The same blocks and variances, before any row.
    fn rewound(&self, mut drift: Option<Drift>) -> Self {
        if let Some(drift) = &mut drift {
            drift.chronology.rewind();
            drift.outputs.iter_mut().for_each(|filter| filter.forget());
        }
        Self { drift, ..self.emptied() }
    }

    /// The loss of a pass, and the posterior rewound with the variances and the noise that the pass learned.
    fn trial(mut self, rows: &PreparedRows, job: &Job) -> Result<(MeanLoss, Self)> {
        let learned = self.learn_more(rows, job)?;
        let drift = self.drift.take();
        self.scales.labels.dispersion = learned.dispersion;
        Ok((learned.loss, self.rewound(drift)))
    }

    fn first_trials(&self, drift: &Drift, rows: &PreparedRows, job: &Job) -> Result<FirstTrials> {
        let (fading, lasting) = join(
            || self.rewound(Some(drift.clone())).trial(rows, job),
            || self.rewound(None).trial(rows, job),
        );
        let (fading, rewound) = fading?;
        Ok(FirstTrials { fading, lasting: lasting?.0, rewound })
    }

    /// For a posterior that has been fitted to the first rows without their time. It gains fading effects at rest.
    /// None if it has no time.
    pub fn find_drift(&mut self, rows: &FitRows, job: &Job) -> Result<Option<FoundDrift>> {
        let Some(field) = self.config.time_field() else { return Ok(None) };
        let count = rows.first.training.rows();
        let order = rows.first.training.order_in_time(count.min(SAMPLED_ROWS), field);
        let times = Vec::from_iter(order.iter().map(|&row| rows.first.training.time(row as usize, field)));
        let chronology = Chronology::of(&times, rows.has_later_rows() || count > SAMPLED_ROWS);
        let mut dispersion = self.scales.labels.dispersion;
        let mut drift = Drift::new(&self.config, &self.tables, field, chronology, resolution(dispersion));

        let mut sample =
            rows.first.select(if order.len() > 2 * FEW_ROWS { &order[..FEW_ROWS] } else { &order });
        let mut first = self.first_trials(&drift, &sample, job)?;
        if sample.training.rows() < order.len() && 1.0 - first.fading.sum / first.lasting.sum < CLEAR_GAIN {
            sample = rows.first.select(&order);
            first = self.first_trials(&drift, &sample, job)?;
        }
        let (FirstTrials { mut fading, lasting, mut rewound }, sample) = (first, &sample);
        let gain_of = |fading: MeanLoss| 1.0 - fading.sum / lasting.sum;
        for trials in 1..MOST_TRIALS {
            let before = std::mem::replace(&mut dispersion, rewound.scales.labels.dispersion);
            let is_settled = dispersion > (1.0 - UNSETTLED_SHARE) * before;
            if is_settled && (trials > 1 || gain_of(fading) >= CLEAR_GAIN) {
                break;
            }
            (fading, rewound) = rewound.trial(sample, job)?;
        }
        // In classes a row's loss is its own log-likelihood. For numbers that is about a half, beside a constant.
        let of_a_row = if self.config.loss.has_classes() { lasting.sum / lasting.weight } else { 0.5 };
        let is_real = gain_of(fading) * of_a_row * sample.training.rows() as f64 > LEAST_GAIN;
        drift.outputs.iter_mut().for_each(|filter| filter.rest());
        if !is_real {
            rewound = self.rewound(Some(drift.clone()));
        }
        self.drift = Some(drift);
        Ok(Some(FoundDrift { rewound, gain: if is_real { gain_of(fading) } else { 0.0 }, order }))
    }
}
