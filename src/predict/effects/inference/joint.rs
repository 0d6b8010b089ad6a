//! The fits of all of a model's outputs. They have the same blocks, and learn their variances together.
//!
//! With more than two classes, each class against the rest is one output. Those run on separate threads.

use std::sync::Arc;

use rayon::prelude::*;

use super::block_fit::BlockFit;
use super::gaussian::{EffectSquares, next_variances};
use super::propagation::Propagation;
use crate::error::Result;
use crate::math::Direction;
use crate::predict::effects::grouping::Grouping;
use crate::runtime::{Job, Tasks, in_order};

/// The dispersion has settled once a pass lowers it by less than this share. Numbers with little noise, or with
/// outliers, need some passes to get there.
const SETTLED_SHARE: f32 = 0.1;
const MOST_SETTLING_PASSES: usize = 12;

pub struct JointFit {
    pub outputs: Vec<Propagation>,
}

impl JointFit {
    pub fn of_each(outputs: usize, fit: impl Fn(usize) -> Result<Propagation> + Sync + Send) -> Result<Self> {
        Ok(Self { outputs: in_order((0..outputs).into_par_iter().with_max_len(1).map(fit))? })
    }

    pub fn grouping(&self, place: usize) -> &Arc<Grouping> {
        &self.outputs[0].fits[place].grouping
    }

    /// One block's fit in each output.
    pub fn block(&self, place: usize) -> impl Iterator<Item = &BlockFit> {
        self.outputs.iter().map(move |output| &output.fits[place])
    }

    pub fn block_mut(&mut self, place: usize) -> impl Iterator<Item = &mut BlockFit> {
        self.outputs.iter_mut().map(move |output| &mut output.fits[place])
    }

    pub fn dispersion(&self) -> f32 {
        self.outputs[0].likelihood.dispersion
    }

    pub fn add_block(&mut self, grouping: &Arc<Grouping>, variance: f32, direction: Direction) -> Result<()> {
        self.outputs.par_iter_mut().try_run_each(|output| {
            output.fits.push(BlockFit::new(grouping.clone(), variance, direction)?);
            Ok(())
        })
    }

    /// Sweeps over all the rows, and learns the prior variances after each.
    pub fn run(&mut self, passes: usize, job: &Job) -> Result<()> {
        for _ in 0..passes {
            self.outputs.par_iter_mut().with_max_len(1).try_run_each(|output| output.sweep(|_| true, job))?;
            self.outputs.iter_mut().for_each(Propagation::learn_dispersion);
            learn_variances(&mut self.outputs);
        }
        Ok(())
    }

    /// At least one pass.
    pub fn run_until_settled(&mut self, job: &Job) -> Result<()> {
        for _ in 0..MOST_SETTLING_PASSES {
            let before = self.dispersion();
            self.run(1, job)?;
            if self.dispersion() > (1.0 - SETTLED_SHARE) * before {
                break;
            }
        }
        Ok(())
    }
}

/// Those of all blocks but the bias.
pub fn learn_variances(outputs: &mut [Propagation]) {
    let of_block = |place: usize| {
        let fits = outputs.iter().map(|output| &output.fits[place]);
        let squares = Vec::from_iter(fits.map(|fit| EffectSquares::of(fit.sites.iter(), fit.variance)));
        next_variances(&squares, outputs[0].likelihood.dispersion)
    };
    let by_block: Vec<Vec<f32>> = (1..outputs[0].fits.len()).into_par_iter().map(of_block).collect_vec();
    for (place, variances) in (1..).zip(by_block) {
        outputs
            .iter_mut()
            .zip(variances)
            .for_each(|(output, variance)| output.fits[place].variance = variance);
    }
}
