//! Three steps of a random walk: from a history's items to their users, and on to those users' items.

use crate::data::{Pair, Pairs};
use crate::error::Result;
use crate::hash::{combine, unit};
use crate::rank::Sums;
use crate::runtime::Job;
use crate::simd::prefetch_all;

/// How much less a step from, and a step to, a popular item counts.
const FROM_POWER: f32 = -0.7;
const TO_POWER: f32 = -0.3;
/// An item with more users than this is walked through a sample of them.
const MOST_USERS: f32 = 500.0;
/// The last step goes on from just so many of the users reached.
const NEAREST_USERS: usize = 150;

pub struct Walk {
    /// With each value over its user's total, and made up for the users who were not sampled.
    by_item: Pairs,
    /// With each value damped by its item's popularity.
    by_user: Pairs,
    /// What brings a sum over an item's sampled users to its score.
    arrivals: Vec<f32>,
}

impl Walk {
    pub fn new(pairs: &Pairs, job: &Job) -> Result<Self> {
        let at_least_one = |sums: Vec<f32>| Vec::from_iter(sums.into_iter().map(|sum| sum.max(1.0)));
        let user_totals = at_least_one(pairs.row_sums());
        let item_totals = at_least_one(pairs.column_sums());
        let powers = |power| Vec::from_iter(item_totals.iter().map(|total| total.powf(power)));
        let from = powers(FROM_POWER);
        let to = powers(TO_POWER);
        let shares = Vec::from_iter(
            pairs.column_sizes().into_iter().map(|users| (MOST_USERS / users as f32).min(1.0)),
        );
        let sampled = pairs.filter_map(|Pair { row, column, value }| {
            let share = shares[column as usize];
            let step = value * from[column as usize] / (share * user_totals[row as usize]);
            (share == 1.0 || unit(combine(column.into(), row.into())) < share).then_some(step)
        });
        Ok(Self {
            by_item: sampled.transposed(job)?,
            by_user: pairs.filter_map(|pair| Some(pair.value * to[pair.column as usize])),
            arrivals: to.iter().zip(shares).map(|(to, share)| to / share).collect(),
        })
    }

    /// Sets the weight of each user reached, and the score of each item by the nearest of them.
    pub fn set_out(&self, history: &[u32], weights: &[f32], users: &mut Sums, items: &mut Sums) {
        users.set_to_rows(&self.by_item, history, weights);
        let mut nearest = users.best(NEAREST_USERS, |_, weight| weight, |_| true);
        nearest.sort_unstable();
        let weights = Vec::from_iter(nearest.iter().map(|&user| users.get(user)));
        items.set_to_rows(&self.by_user, &nearest, &weights);
    }

    /// Asks for what [`Self::full_score`] reads of an item.
    pub fn prefetch(&self, item: u32) {
        prefetch_all(self.by_item.row(item as usize));
    }

    /// An item's score by all the users reached.
    pub fn full_score(&self, users: &Sums, item: u32) -> f32 {
        self.by_item.row(item as usize).iter().map(|&user| users.get(user)).sum::<f32>()
            * self.arrivals[item as usize]
    }
}
