//! The trees of a log that drifts, from a replay of it.
//!
//! The model learns the rows in order of time, and notes each one's features just before. In use those will be stale,
//! and nobody tells by how much. So the last rows come in periods of many lengths.

use std::sync::Arc;

use super::fresh_rows::FreshRows;
use super::groups::Period;
use super::model::BoostedModel;
use super::updating::Renewal;
use crate::error::Result;
use crate::loss::MeanLoss;
use crate::predict::effects::{EncodedRows, FitRows, Grouping, PreparedRows};
use crate::runtime::Job;

/// The noted rows are cut into so many stretches. Each is cut into periods, of one length in turn.
const STRETCHES: usize = 48;
const PERIODS_OF_A_STRETCH: [usize; 4] = [64, 16, 4, 1];
/// The first rows are not noted, one in so many, since the model then knows too little to be typical.
const WARM_UP: usize = 10;
/// The noted rows may be one in so many. The luck of one day says little, so many days matter more than many rows.
const MOST_THINNING: usize = 8;

/// The latest rows, one in so many, are compared with as many random ones.
const LATEST_PART: usize = 10;
/// They differ if the shares of them whose group is new do so by this much, and by so many standard errors.
const LEAST_DIFFERENCE: f64 = 0.05;
const LEAST_ERRORS: f64 = 4.0;

/// Among the last of some rows, the share whose group no earlier one has.
fn share_of_new_groups(grouping: &Grouping, rows: &[u32], last: usize) -> f64 {
    let mut is_known = vec![false; grouping.groups()];
    let groups =
        |rows: &[u32]| Vec::from_iter(rows.iter().filter_map(|&row| grouping.first_group(row as usize)));
    let (earlier, later) = rows.split_at(rows.len() - last);
    groups(earlier).into_iter().for_each(|group| is_known[group] = true);
    groups(later).into_iter().filter(|&group| !is_known[group]).count() as f64 / last as f64
}

/// Whether the rows of some block's groups lie together in time, as those of a session do. In folds a row would then
/// see the rest of its session, which no new row can. `in_time` orders the first rows, whose own order is random.
pub fn groups_come_and_go(groupings: &[Arc<Grouping>], in_time: &[u32]) -> bool {
    let at_random = Vec::from_iter(0..in_time.len() as u32);
    let last = in_time.len().div_ceil(LATEST_PART);
    groupings.iter().any(|grouping| {
        let [latest, random] = [in_time, &at_random].map(|rows| share_of_new_groups(grouping, rows, last));
        let error = ((latest * (1.0 - latest) + random * (1.0 - random)) / last as f64).sqrt();
        latest - random > LEAST_DIFFERENCE.max(LEAST_ERRORS * error)
    })
}

/// Cuts rows with these times into periods. Rows of one time stay together.
fn periods(times: &[f64], stretch: usize, first_stretch: usize, every: usize) -> Vec<Period> {
    let mut periods = Vec::new();
    let mut start = 0;
    while start < times.len() {
        let turn = (first_stretch + start / stretch) % PERIODS_OF_A_STRETCH.len();
        let last = times[(start + stretch.div_ceil(PERIODS_OF_A_STRETCH[turn])).min(times.len()) - 1];
        let end = times.partition_point(|&time| time <= last).max(start + 1);
        periods.push(Period { rows: start..end, every: Some(every) });
        start = end;
    }
    periods
}

impl BoostedModel {
    /// For a model that has its blocks and features, and has learned nothing.
    pub fn replay(&mut self, rows: &mut FitRows, job: &Job) -> Result<MeanLoss> {
        let time_field = self.posterior.config.time_field().expect("a model that drifts has a time");
        let capacity = FreshRows::capacity(&self.features);
        let all_fields = vec![true; self.posterior.config.fields.len()];
        let mut renewal = Renewal::default();
        let mut learn = |step: &PreparedRows, left: usize| {
            let count = step.training.rows();
            let all = self.posterior.learned as usize + count + left;
            let noted = (MOST_THINNING * capacity).min(all - all / WARM_UP);
            let every = noted.div_ceil(capacity * 7 / 8).max(1);
            let first_noted = (count + left).saturating_sub(noted).min(count);
            let mut loss = MeanLoss::default();
            if first_noted > 0 {
                loss += self.learn_step(&step.only(0..first_noted), job)?;
            }
            if first_noted < count {
                let rest = step.only(first_noted..count);
                let stretch = noted.div_ceil(STRETCHES).max(1);
                let first_stretch = renewal.fresh.count() * every / stretch;
                let periods = periods(&rest.training.times(time_field), stretch, first_stretch, every);
                loss += self.learn_noting(&rest, &periods, &mut renewal, job)?;
            }
            Ok(loss)
        };
        let loss = rows.each_step(&all_fields, &mut learn, job)?;
        self.trees = renewal.fresh.trees(&self.posterior, &self.features, true, job)?;
        Ok(loss)
    }
}
