//! Effects that never move against a direction, by pooling adjacent violators (Ayer and others 1955,
//! "An Empirical Distribution Function for Sampling with Incomplete Information").

use super::gaussian::{Belief, Site};
use crate::math::Direction;

/// Means are multiples of this, so that the rounding of a link cannot reverse a step between two of them.
const LEAST_STEP: f32 = 1.0 / 4096.0;

/// Neighbouring bins that share one effect.
struct Pool {
    site: Site,
    bins: usize,
}

/// The effects of bins in rising order. All have one variance, since that too moves a prediction.
pub fn monotone_beliefs(sites: &[Site], prior_variance: f32, direction: Direction) -> Vec<Belief> {
    let mean = |pool: &Pool| pool.site.belief(prior_variance).mean;
    let mut pools: Vec<Pool> = Vec::new();
    for &site in sites {
        let mut pool = Pool { site, bins: 1 };
        while let Some(last) = pools.pop_if(|last| !direction.allows(mean(last), mean(&pool))) {
            pool = Pool { site: last.site + pool.site, bins: last.bins + pool.bins };
        }
        pools.push(pool);
    }
    let precision = sites.iter().map(|site| site.precision).sum::<f64>() / pools.len() as f64;
    let variance = Site { precision, shift: 0.0 }.belief(prior_variance).variance;
    let of_pool = |pool: &Pool| Belief { mean: (mean(pool) / LEAST_STEP).round() * LEAST_STEP, variance };
    pools.iter().flat_map(|pool| std::iter::repeat_n(of_pool(pool), pool.bins)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::{combine, unit};

    /// Under a flat prior, a bin's mean is the greatest over spans that start at or before it of the least over their ends.
    #[test]
    fn the_means_are_those_of_the_formula_of_isotonic_regression() {
        let site = |bin| {
            let precision = f64::from(1.0 + 9.0 * unit(combine(0, bin)));
            Site { precision, shift: precision * f64::from(bin as f32 / 20.0 + unit(combine(1, bin))) }
        };
        let sites = Vec::from_iter((0..30).map(site));
        let mean = |from: usize, to: usize| {
            let sum = sites[from..=to].iter().fold(Site::default(), |sum, &site| sum + site);
            sum.shift / sum.precision
        };
        for (bin, found) in monotone_beliefs(&sites, 1e9, Direction::Rising).into_iter().enumerate() {
            let least = |from| (bin..sites.len()).map(|to| mean(from, to)).fold(f64::INFINITY, f64::min);
            let wanted = (0..=bin).map(least).fold(f64::NEG_INFINITY, f64::max);
            assert!((f64::from(found.mean) - wanted).abs() < f64::from(LEAST_STEP), "bin {bin}");
        }
    }
}
