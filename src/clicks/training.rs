//! A fit over several epochs: the encoded rows, and the best weights so far.

use rayon::prelude::*;

use super::ftrl::Ftrl;
use super::machine::Weights;
use super::model::{ClickModel, Learner};
use super::sampling::{Labelled, Sampling};
use crate::error::{Result, ensure};
use crate::features::{BLOCK, Rows, Store};
use crate::metrics::{Loss, auc};
use crate::runtime::{Job, in_order, spans};

enum Snapshot {
    Ftrl(Ftrl),
    Machine(Weights),
}

/// Serves one model. The order of calls is `add`, `settle`, `add_known` for more validation rows, and then the epochs.
pub struct Training {
    /// The rows to train on, and those to validate on.
    stores: [Store; 2],
    best: Option<Snapshot>,
    epochs: usize,
}

fn encode_known(
    model: &ClickModel,
    input: &Labelled,
    sampling: Sampling,
    job: &Job,
) -> Result<Vec<[Rows; 2]>> {
    in_order(spans(0..input.table.rows, BLOCK).into_par_iter().map(|rows| {
        job.check()?;
        Ok(sampling.roles(input, rows.clone()).split(model.encode(input.table, rows)?))
    }))
}

impl Training {
    pub fn new(on_disk: bool) -> Result<Self> {
        Ok(Self { stores: [Store::new(on_disk)?, Store::new(on_disk)?], best: None, epochs: 0 })
    }

    fn keep(&mut self, blocks: Vec<[Rows; 2]>) -> Result<()> {
        blocks.into_iter().try_for_each(|parts| {
            self.stores.iter_mut().zip(parts).try_for_each(|(store, rows)| store.push(rows))
        })
    }

    /// Takes in rows and their new values, holding a share of the rows for validation.
    pub fn add(&mut self, model: &mut ClickModel, input: &Labelled, share: f32, job: &Job) -> Result<()> {
        let sampling = model.sampling(share);
        self.keep(match &mut model.learner {
            Learner::Machine(machine) => machine.stage(&model.schema, input, sampling, job)?,
            Learner::Ftrl(_) => encode_known(model, input, sampling, job)?,
        })?;
        model.rows_seen += input.table.rows;
        job.advance(input.table.rows);
        Ok(())
    }

    /// Like `add`, for a model whose vocabulary is complete. The rows are numbered as in their table.
    pub fn add_known(&mut self, model: &ClickModel, input: &Labelled, share: f32, job: &Job) -> Result<()> {
        let sampling = Sampling { first_row: input.table.first_row, ..model.sampling(share) };
        self.keep(encode_known(model, input, sampling, job)?)
    }

    pub fn settle(&mut self, model: &mut ClickModel, job: &Job) -> Result<()> {
        let Learner::Machine(machine) = &mut model.learner else { return Ok(()) };
        machine.settle()?;
        self.stores.iter_mut().try_for_each(|store| store.rewrite(job, |rows| machine.redeem(rows)))
    }

    /// One pass. Returns the loss of the rows, each taken before it was learned.
    pub fn epoch(&mut self, model: &mut ClickModel, job: &Job) -> Result<Loss> {
        let mut loss = Loss::default();
        self.stores[0].each_window(model.shuffle.then_some((model.seed, model.passes)), |blocks| {
            match &mut model.learner {
                Learner::Ftrl(ftrl) => ftrl.learn(blocks, &mut loss, None, job),
                Learner::Machine(machine) => machine.learn(blocks, &mut loss, job),
            }
        })?;
        if self.epochs == 0 {
            model.progressive += loss;
        }
        (self.epochs, model.passes) = (self.epochs + 1, model.passes + 1);
        Ok(loss)
    }

    /// The loss on the validation rows and, if asked for, their AUC, which holds them all in memory.
    pub fn validate(&self, model: &ClickModel, with_auc: bool, job: &Job) -> Result<(Loss, Option<f64>)> {
        let (mut loss, mut kept) = (Loss::default(), [(); 3].map(|()| Vec::new()));
        self.stores[1].each_window(None, |blocks| {
            for (rows, logits) in
                blocks.iter().zip(in_order(blocks.par_iter().map(|rows| model.score_rows(rows, job)))?)
            {
                ensure!(
                    logits.iter().all(|logit| logit.is_finite()),
                    "training diverged: a validation score overflowed"
                );
                loss.add(&logits, &rows.labels, &rows.weights);
                let parts = kept.iter_mut().zip([&logits, &rows.labels, &rows.weights]);
                parts.filter(|_| with_auc).for_each(|(all, part)| all.extend_from_slice(part));
            }
            Ok(())
        })?;
        Ok((loss, auc::<f32>(&kept[0], &kept[1], &kept[2])))
    }

    pub fn remember(&mut self, model: &ClickModel) {
        // Freed first, so that there are never three copies.
        self.best = None;
        self.best = Some(match &model.learner {
            Learner::Ftrl(ftrl) => Snapshot::Ftrl(ftrl.clone()),
            Learner::Machine(machine) => Snapshot::Machine(machine.weights.clone()),
        });
    }

    pub fn restore(&mut self, model: &mut ClickModel) {
        match (self.best.take(), &mut model.learner) {
            (Some(Snapshot::Ftrl(best)), Learner::Ftrl(ftrl)) => *ftrl = best,
            (Some(Snapshot::Machine(best)), Learner::Machine(machine)) => machine.weights = best,
            _ => {}
        }
    }
}
