//! Fitting trees on top of effects: their features, their bags, and how far each kind is trusted.

use std::sync::Arc;

use rayon::prelude::*;

use super::bagging::{AMOUNT_BINS, Bag, Bagger, Given, HEAD_START, OTHER_BINS};
use super::blocks::{Block, Features, Part, Reading};
use super::boosted::{BoostedEffects, SCORE_FEATURES};
use super::columns::Columns;
use super::fitting::Fitted;
use super::posterior::Posterior;
use super::tallies::{Grouping, Tallied, Tally};
use crate::error::Result;
use crate::features::FieldKind;
use crate::loss::{Loss, MeanLoss};
use crate::runtime::{Job, in_order};
use crate::simd::LANES;

/// With fewer rows, no holdout could tell whether trees help.
const LEAST_ROWS: usize = 200;
/// The trees learn from this many rows at most; the effects and the tallies from all.
const MOST_ROWS: usize = 1 << 20;
/// Stopping and mixing on the held rows win about this much log-likelihood by chance alone.
const GAIN_BY_CHANCE: f64 = 2.0;

struct Bagging {
    bags: usize,
    /// Each holds out one row in so many.
    holdouts: usize,
}

impl Bagging {
    /// Few rows make each bag noisy, and cheap.
    fn of(rows: usize) -> Self {
        match rows {
            ..10_000 => Self { bags: 8, holdouts: 8 },
            10_000..150_000 => Self { bags: 4, holdouts: 5 },
            _ => Self { bags: 2, holdouts: 8 },
        }
    }
}

/// The id columns all together, and all but each one: rows that agree in so much are near duplicates.
fn nearly_whole(effects: &Posterior, columns: &Columns, blocks: &[Block]) -> Vec<Block> {
    const MOST_COLUMNS: usize = 12;
    let singles =
        blocks.iter().filter(|block| block.0.len() == 1 && block.is_plain(columns)).map(|block| &block.0[0]);
    let is_id = |part: &&Part| {
        effects.plan.fields[part.field].kind == FieldKind::Id || matches!(part.reading, Reading::Nearest(_))
    };
    let ids = Vec::from_iter(singles.filter(is_id).cloned());
    let without =
        |left_out: usize| Block([&ids[..left_out], ids.get(left_out + 1..).unwrap_or_default()].concat());
    (0..=ids.len()).filter(|_| (3..=MOST_COLUMNS).contains(&ids.len())).map(without).collect()
}

fn groupings(effects: &Posterior, columns: &Columns, fitted: &Fitted, job: &Job) -> Result<Vec<Grouping>> {
    let is_useful = |block: &Block| match &block.0[..] {
        [] | [Part { reading: Reading::Bins(_), .. }] => false,
        _ => block.is_plain(columns),
    };
    let own = fitted.blocks.iter().zip(&fitted.propagation.factors).filter(|(block, _)| is_useful(block));
    let mut blocks = Vec::from_iter(own.map(|(block, factor)| (block.clone(), Some(factor.coded.clone()))));
    let more = [fitted.disagreeing.clone(), nearly_whole(effects, columns, &fitted.blocks)].concat();
    blocks.extend(more.into_iter().map(|block| (block, None)));
    in_order(blocks.into_par_iter().map(|(block, coded)| {
        let coded = coded.map_or_else(|| block.coded(columns, columns.rows(), job).map(Arc::new), Ok)?;
        Grouping::new(block, coded, columns)
    }))
}

/// The fields whose numbers the trees see.
fn amounts(effects: &Posterior, columns: &Columns) -> Vec<usize> {
    let is_used = |field: &usize| {
        let kind = effects.plan.fields[*field].kind;
        kind == FieldKind::Linear || (kind.is_amount() && columns.is_plain(*field))
    };
    (0..effects.plan.fields.len()).filter(is_used).collect()
}

/// Whether some columns are surely quantities, or whole numbers read as such hold a tenth of the evidence.
fn do_quantities_matter(effects: &Posterior) -> bool {
    let fields = &effects.plan.fields;
    let priors = effects.tables.iter().skip(1).map(|table| &table.prior);
    let is_of_amounts = |block: &Block| block.0.iter().any(|part| matches!(part.reading, Reading::Bins(_)));
    let all: f32 = priors.clone().map(|prior| prior.gain.max(0.0)).sum();
    let theirs: f32 =
        priors.filter(|prior| is_of_amounts(&prior.block)).map(|prior| prior.gain.max(0.0)).sum();
    10.0 * theirs > all
        || fields.iter().any(|field| matches!(field.kind, FieldKind::Amount | FieldKind::Linear))
}

/// The shares of the logit that come from each kind of trees. The rest is the effects' own.
#[derive(Clone, Copy, Default)]
struct Mix {
    correcting: f32,
    independent: f32,
}

impl Mix {
    fn of_effects(self) -> f32 {
        1.0 - self.correcting - self.independent
    }

    fn loss(self, bags: &[Bag]) -> f64 {
        let mut loss = MeanLoss::default();
        for bag in bags {
            let mixed = |row: usize| {
                self.of_effects() * bag.logits[row]
                    + self.correcting * bag.correcting.held_logits[row]
                    + self.independent * bag.independent.held_logits[row]
            };
            Loss::Logistic.add_rows(
                &mut loss,
                &Vec::from_iter((0..bag.logits.len()).map(mixed)),
                &bag.labels,
                &bag.weights,
            );
        }
        loss.sum
    }

    /// The best in tenths on the held rows; None unless it beats the effects alone by more than chance.
    fn best(bags: &[Bag], has_independent: bool) -> Option<Self> {
        let mix = |correcting: u8, independent: u8| Self {
            correcting: f32::from(correcting) / 10.0,
            independent: f32::from(independent) / 10.0,
        };
        let most_independent = if has_independent { 10 } else { 0 };
        let all = (0..=most_independent).flat_map(|independent| {
            (0..=10 - independent).map(move |correcting| mix(correcting, independent))
        });
        let tried: Vec<(Self, f64)> =
            Vec::from_iter(all).into_par_iter().map(|mix| (mix, mix.loss(bags))).collect();
        let (best, loss) = tried.into_iter().min_by(|a, b| a.1.total_cmp(&b.1))?;
        (loss < Self::default().loss(bags) - GAIN_BY_CHANCE).then_some(best)
    }

    fn apply(self, model: &mut BoostedEffects, bags: &[Bag]) {
        model.stack.slope = self.of_effects() + self.correcting * HEAD_START;
        for bag in bags {
            model.forest.absorb(&bag.correcting.forest, self.correcting / bags.len() as f32);
            model.forest.absorb(&bag.independent.forest, self.independent / bags.len() as f32);
        }
    }
}

impl BoostedEffects {
    /// Gives a model whose effects are fitted the trees that held-out observations speak for, if any.
    pub fn add_trees(
        &mut self,
        columns: &Columns,
        mut fitted: Fitted,
        validation: &[Columns],
        job: &Job,
    ) -> Result<()> {
        let rows = columns.rows().min(MOST_ROWS);
        if rows < LEAST_ROWS {
            return Ok(());
        }
        if rows < columns.rows() {
            fitted.propagation = fitted.propagation.first_tiles(rows.div_ceil(LANES))?;
        }
        let groupings = groupings(&self.posterior, columns, &fitted, job)?;
        self.stack.amounts = amounts(&self.posterior, columns);
        self.stack.rate = Tally::of_all(columns).rate();
        self.tallied = groupings.par_iter().map(|grouping| Tallied::new(grouping, self.stack.rate)).collect();

        let given = Given::new(self, validation, job)?;
        let amount = |(place, &field): (usize, &usize)| {
            let amounts = (0..rows).map(|row| self.posterior.amount(columns, row, field));
            job.check().map(|()| given.binned(SCORE_FEATURES + place, amounts.collect(), AMOUNT_BINS))
        };
        // A new row is not in its group's count, so a training row must not be either.
        let count = |(place, grouping): (usize, &Grouping)| {
            let others = |row: usize| {
                grouping.events[grouping.coded.codes[row] as usize] - f64::from(columns.events[row])
            };
            let counts = (0..rows).map(|row| others(row) as f32);
            job.check().map(|()| given.binned(self.count_feature(place), counts.collect(), OTHER_BINS))
        };
        let own = (0..rows).map(|row| Tally::of(columns, row));
        let held = validation.iter().flat_map(|held| (0..held.rows()).map(|row| Tally::of(held, row)));
        let (labels, weights) = own.chain(held).map(Tally::label_and_weight).unzip();
        let Bagging { bags, holdouts } = Bagging::of(rows);
        let bagger = Bagger {
            amounts: in_order(self.stack.amounts.par_iter().enumerate().map(amount))?,
            counts: in_order(groupings.par_iter().enumerate().map(count))?,
            wants_independent: do_quantities_matter(&self.posterior),
            model: self,
            fit: &fitted.propagation,
            groupings: &groupings,
            columns,
            given,
            rows,
            labels,
            weights,
            holdouts,
        };
        let bags = in_order((0..bags).into_par_iter().with_max_len(1).map(|bag| bagger.bag(bag, job)))?;
        match Mix::best(&bags, bagger.wants_independent) {
            Some(mix) => mix.apply(self, &bags),
            None => self.drop_trees(),
        }
        Ok(())
    }
}
