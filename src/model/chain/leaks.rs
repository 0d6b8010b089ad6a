//! The ways in which a chain's training features could tell its model more than later ones will.

use std::collections::HashSet;

use rand::seq::SliceRandom;
use rand_distr::{Binomial, Distribution};

use crate::data::{Batch, Header};
use crate::encode::{Encoder, Holdout, OutputName, Statistic, cells};
use crate::error::{Result, ensure, invalid};
use crate::hash::Purpose;
use crate::runtime::Job;
use crate::settings::{Description, Name};

/// Whether an output is a mean over the other folds. One over earlier rows is not.
pub fn is_cross_fitted(encoder: &Encoder, output: &OutputName) -> bool {
    let has_folds = matches!(encoder.settings.holdout, Some(Holdout::Folds(_) | Holdout::Groups { .. }));
    has_folds && output.statistic.uses_labels()
}

/// Whether a model with these columns learns the labels of a block's groups. Their mean over the other folds would
/// then let it work out those of a row's own fold.
pub fn reveals_labels(model: &Description, header: &Header, block: &[String]) -> bool {
    let crosses = |setting| model.get::<Vec<Vec<Name>>>(setting).unwrap_or_default();
    let chooses = |setting| model.get::<String>(setting).is_some();
    let is_block = |cross: &Vec<Name>| {
        let columns = header.resolve_all(cross).unwrap_or_default();
        columns.len() == block.len() && columns.iter().all(|name| block.contains(name))
    };
    let can_learn = match block {
        [_] if model.kind.starts_with("FTRL") => {
            chooses("interactions") || !crosses("interactions").is_empty()
        }
        [_] => true,
        _ => {
            model.kind.starts_with("Boosted")
                && (chooses("crosses") || crosses("crosses").iter().any(is_block))
        }
    };
    can_learn && block.iter().all(|name| header.features.contains(name))
}

/// Refuses a `monotone` column that an encoder reads, since the model would also get it by a way that no sign binds.
pub fn check_monotone(model: &Description, header: &Header, encoder: &Encoder) -> Result<()> {
    let signs = model.get::<Vec<(Name, i64)>>("monotone").unwrap_or_default();
    for column in signs.iter().filter_map(|(name, _)| header.resolve(name).ok()) {
        ensure!(
            !encoder.inputs.used.contains(&column),
            "column '{column}' is monotone, and the chain's {} reads it too, whose outputs may move either way; \
             give the encoder blocks without it",
            encoder.settings.description.kind
        );
    }
    Ok(())
}

/// Refuses a history of sampled negatives that are weighted back: no later row will have its counts and gaps.
pub fn check_unsampled(encoder: &Encoder, batch: &Batch) -> Result<()> {
    /// How much more the negatives must weigh, each and in all. Balanced class weights give each class half.
    const CLEARLY_MORE: f64 = 1.5;
    let counts_rows = encoder.has(Statistic::Count) || encoder.has(Statistic::Since);
    if !encoder.is_history() || !counts_rows || batch.weights.is_none() {
        return Ok(());
    }
    let rows = encoder.labelled(&batch.select_named(&encoder.inputs.used)?)?;
    if rows.labels.iter().any(|&label| label > 1.0) {
        return Ok(());
    }
    // The weight that all the rows of a class share, and their total.
    let weight_and_total = |class: f64| {
        let of_class = rows.weights.iter().zip(&rows.labels).filter(|(_, label)| **label == class);
        let weights = Vec::from_iter(of_class.map(|(&weight, _)| weight));
        let first = *weights.first()?;
        weights.iter().all(|&weight| weight == first).then_some((first, first * weights.len() as f64))
    };
    let Some((negative, positive)) = weight_and_total(0.0).zip(weight_and_total(1.0)) else { return Ok(()) };
    ensure!(
        positive.0 == 0.0
            || negative.0 < CLEARLY_MORE * positive.0
            || negative.1 <= CLEARLY_MORE * positive.1,
        "the negative rows weigh more than the others, as sampled ones do, and a history would count only those \
         that are left; pass the whole log, and give the model negative_rate= or class_weight="
    );
    Ok(())
}

/// The row of each event, shuffled, if each label of a group of `columns` has one row with its count as the weight.
pub fn single_events(batch: &Batch, columns: &[String], seed: u64, job: &Job) -> Result<Option<Vec<u32>>> {
    /// More events are thinned to about so many, which is plenty to learn what a mean says.
    const MAX_EVENTS: f64 = (1 << 20) as f64;
    let counts = batch.weights()?;
    // Weights by class have just two values.
    let distinct_counts = HashSet::<u64>::from_iter(counts.iter().map(|&count| count as u64)).len();
    if distinct_counts <= 2 || counts.iter().any(|count| count.fract() != 0.0) {
        return Ok(None);
    }
    let are_distinct =
        |table: &_| cells(table, job).map(|cells| HashSet::<u64>::from_iter(cells).len() == counts.len());
    let groups = batch.table.select_named(columns)?;
    let mut with_labels = groups.clone();
    with_labels.columns.push(batch.labels()?.clone());
    if are_distinct(&groups)? || !are_distinct(&with_labels)? {
        return Ok(None);
    }
    let share = (MAX_EVENTS / counts.iter().sum::<f64>()).min(1.0);
    let mut random = Purpose::Shuffle.generator(seed, 0);
    let mut events = Vec::new();
    for (row, &count) in (0..).zip(&counts) {
        let kept =
            Binomial::new(count as u64, share).map_err(|error| invalid!("{error}"))?.sample(&mut random);
        events.extend(std::iter::repeat_n(row, kept as usize));
    }
    events.shuffle(&mut random);
    Ok(Some(events))
}
