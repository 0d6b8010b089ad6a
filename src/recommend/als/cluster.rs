//! ALS on a cluster, exactly. Each worker solves its own users. An item's system is a sum over the workers, so the
//! driver takes its steps, and asks them for each product.

use rayon::prelude::*;
use serde::Deserialize;

use super::solver::{ConjugateGradient, RowError, START, check_finite, negated_gram};
use crate::cluster::{REQUEST, request};
use crate::math::add_scaled;
use crate::recommend::algorithm::*;
use crate::recommend::factors::{Alternation, noise};
use crate::recommend::log::{Side, Stage, StageInputs, StageKind, summand};
use crate::runtime::Tasks;
use crate::simd::vectorised;

#[derive(Deserialize, Serialize)]
struct AlsStart {
    solver: ConjugateGradient,
    scaling: Scaling,
    factors: usize,
    seed: u64,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
enum AlsRequest {
    /// Solves the users for the items that are sent, and asks for its part of the items' residuals.
    Residuals,
    /// For its part of −A times the directions that are sent.
    Changes,
    Users,
}

pub struct AlsStage {
    solver: ConjugateGradient,
    by_user: Pairs,
    by_item: Pairs,
    users: Matrix,
    /// Of the users, with no penalty.
    gram: Matrix,
}

impl Stage for AlsStage {
    fn start(inputs: StageInputs, job: &Job) -> Result<Self> {
        let AlsStart { solver, scaling, factors, seed } = inputs.settings()?;
        let by_user = inputs.pairs(scaling);
        let users = noise(inputs.data.users.keys()?, factors, START, Side::Users.seed(seed))?;
        let gram = Matrix::zeros(factors, factors)?;
        Ok(Self { solver, by_item: by_user.transposed(job)?, by_user, users, gram })
    }

    fn answer(&mut self, request: &Archive, job: &Job) -> Result<Vec<u8>> {
        let asked: AlsRequest = request.take_json(REQUEST)?;
        if asked == AlsRequest::Users {
            let mut reply = Parts::default();
            self.users.save(&mut reply, "users");
            return reply.to_bytes();
        }
        let mut items = Matrix::load(request, "items", self.by_item.rows(), self.users.factors)?;
        if asked == AlsRequest::Residuals {
            self.solver.step(&mut self.users, &items, &self.by_user, job)?;
            self.gram = negated_gram(&self.users, 0.0)?;
        }
        let target = f32::from(asked == AlsRequest::Residuals);
        self.solver.residuals((&mut items, target), &self.users, &self.by_item, &self.gram, job)?;
        summand(&items).to_bytes()
    }
}

/// One iteration, for the users and then for these `items`.
fn iterate(items: &mut Matrix, solver: ConjugateGradient, log: &ShardedLog, job: &Job) -> Result<()> {
    let stride = items.stride();
    let ask = |what: AlsRequest, rows: &Matrix| -> Result<Matrix> {
        let mut request = request(&what);
        rows.save(&mut request, "items");
        let mut sums = log.sum_of_replies(&request, rows.factors, job)?;
        vectorised!(simd => add_scaled(simd, sums.lines_mut(), -solver.l2, rows.lines()));
        Ok(sums)
    };
    let mut residuals = ask(AlsRequest::Residuals, items)?;
    let mut directions = residuals.clone();
    let error_of = |residual| vectorised!(simd => RowError::of(simd, residual));
    let mut errors = residuals.lines().par_chunks(stride).map(error_of).collect_vec();
    for _ in 0..solver.steps {
        let changes = ask(AlsRequest::Changes, &directions)?;
        let [x, residuals, directions] = [&mut *items, &mut residuals, &mut directions]
            .map(|matrix| matrix.lines_mut().par_chunks_mut(stride));
        let rows =
            (&mut errors, x, residuals, directions, changes.lines().par_chunks(stride)).into_par_iter();
        rows.run_each(|(error, x, residual, direction, change)| {
            vectorised!(simd => error.step(simd, [x, residual, direction], change));
        });
    }
    for item in (0..items.rows()).filter(|&item| log.item_users[item] == 0) {
        items.values_mut(item).fill(0.0);
    }
    check_finite(items.lines())
}

pub fn fit(
    alternation: Alternation,
    solver: ConjugateGradient,
    scaling: Scaling,
    log: &ShardedLog,
    job: &Job,
) -> Result<Factors> {
    let (factors, seed) = (alternation.shared.factors, alternation.shared.seed);
    log.start(StageKind::Als, &AlsStart { solver, scaling, factors, seed }, job)?;
    let mut items = noise(log.ids.items.keys()?, factors, START, Side::Items.seed(seed))?;
    for _ in 0..alternation.iterations {
        iterate(&mut items, solver, log, job)?;
        job.advance(1);
    }
    let mut users = Matrix::zeros(log.ids.users.count(), factors)?;
    for (worker, places) in log.users.iter().enumerate() {
        let reply = log.cluster.ask_one(worker, &request(&AlsRequest::Users), job)?;
        let theirs = Matrix::load(&Archive::open(&reply)?, "users", places.len(), factors)?;
        users.place(&theirs, places.iter().copied());
    }
    Ok(Factors::new(users, items))
}
