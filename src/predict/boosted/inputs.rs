//! Which amounts, words and groups the trees are given.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use rayon::prelude::*;

use super::features::{FeatureLayout, TreeFeature, TreeFeatures};
use super::groups::{GroupTable, OutputLabels};
use crate::error::Result;
use crate::features::FieldKind;
use crate::predict::effects::{
    Block, EffectsConfig, EncodedRows, FitRows, FittedBlocks, Grouping, Observations, Posterior, Reading,
    Variable,
};
use crate::runtime::{Job, Tasks, in_order};

/// The numbers of id columns for which near duplicates are looked for. With fewer, all but one is a single
/// column; with more, hardly two rows agree in so many.
const NEAR_DUPLICATE_COLUMNS: RangeInclusive<usize> = 3..=12;
/// Those crosses are judged on one row in so many, and at least on so many.
const JUDGED_PART: usize = 8;
const LEAST_JUDGED_ROWS: usize = 1 << 15;
/// This share of those rows must repeat an earlier one's group, beyond so many times the share that do in all columns.
const LEAST_REPEATED_SHARE: f32 = 0.002;
const LEAST_RISE_OF_REPEATS: f32 = 1.25;
/// Whole numbers may be ids. They count as quantities once blocks of their bins hold this share of the evidence.
const QUANTITY_SHARE: f32 = 0.1;

/// A date matters if its blocks hold this share of the evidence. With fewer rows of each, new ones were common.
const DATE_SHARE: f32 = 0.1;
const ROWS_OF_A_DATE: u64 = 20;
/// So many of the commonest classes have their groups' means, and show their scores to the others' trees.
const MOST_AVERAGED: usize = 12;

/// A log is long if it has so many later rows for each of the first.
const LONG_LOG: usize = 3;
/// Of a long log the trees get a cross only if its groups have so many of the first rows each. The tables of the
/// others would grow with the rows, and be most of the model's memory.
const ROWS_OF_A_LONG_LOGS_GROUP: usize = 4;

/// The trees see only so many fields, those with most evidence. Among more they would mostly fit noise, and slowly.
const MOST_FIELDS: usize = 256;

/// For each field, whether it is among those.
fn strongest_fields(posterior: &Posterior) -> Vec<bool> {
    let mut gains = vec![f32::MIN; posterior.config.fields.len()];
    for prior in posterior.tables.iter().map(|table| &table.prior) {
        prior.block.fields().for_each(|field| gains[field] = gains[field].max(prior.gain));
    }
    let mut falling = Vec::from_iter(0..gains.len());
    falling.sort_by(|&a, &b| gains[b].total_cmp(&gains[a]));
    let mut is_strong = vec![false; gains.len()];
    falling.into_iter().take(MOST_FIELDS).for_each(|field| is_strong[field] = true);
    is_strong
}

/// The features, with nothing in their tables; and the observations' groups in each of those.
/// Where the rows drift strongly, the mean of a cross over all time tells the trees nothing that its effect does not.
pub fn choose_features(
    posterior: &Posterior,
    fitted: &FittedBlocks,
    rows: &FitRows,
    drifts_strongly: bool,
    job: &Job,
) -> Result<(TreeFeatures, Vec<Arc<Grouping>>)> {
    let (config, observations) = (&posterior.config, &rows.first.training);
    let mean_label = |output| {
        OutputLabels::of(observations, &fitted.outliers, output, observations.rows()).mean(config.loss.link())
    };
    let is_strong = &strongest_fields(posterior);
    let layout = FeatureLayout {
        mean_labels: (0..config.outputs()).into_par_iter().map(mean_label).collect_vec(),
        amounts: amount_fields(posterior, observations, is_strong),
        averaged: observations
            .labels
            .commonest_outputs(config.outputs())
            .into_iter()
            .take(MOST_AVERAGED)
            .collect(),
        texts: text_blocks(posterior),
        has_drift: false,
    };
    let (blocks, groupings): (Vec<_>, _) =
        grouped_blocks(config, rows, fitted, is_strong, !drifts_strongly, job)?.into_iter().unzip();
    let groups = blocks.into_iter().map(|block| GroupTable::new(block, layout.averaged.len())).collect();
    Ok((TreeFeatures { layout, groups }, groupings))
}

/// The fields whose numbers the trees see as they are.
/// With a time, those that have no block may only tell the period.
fn amount_fields(posterior: &Posterior, observations: &Observations, is_strong: &[bool]) -> Vec<usize> {
    let config = &posterior.config;
    let has_block = |field: &usize| {
        posterior.blocks().any(|block| {
            block.only_variable().is_some_and(|variable| variable.field == *field && !variable.is_trend())
        })
    };
    let is_used = |&field: &usize| {
        let kind = config.fields[field].kind;
        kind == FieldKind::Linear || (kind.is_amount() && observations.is_plain(field))
    };
    (0..config.fields.len())
        .filter(|&field| is_strong[field])
        .filter(is_used)
        .filter(|field| posterior.drift.is_none() || has_block(field))
        .collect()
}

/// For each column of text, the places of the blocks of its words.
fn text_blocks(posterior: &Posterior) -> Vec<Vec<usize>> {
    let mut by_column: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for (place, block) in posterior.blocks().enumerate() {
        let field = block.only_variable().map(|variable| posterior.config.fields[variable.field]);
        if let Some(field) = field.filter(|field| field.kind == FieldKind::Words) {
            by_column.entry(field.column).or_default().push(place);
        }
    }
    by_column.into_values().collect()
}

/// The cross of all the id columns, and those of all but one: rows that agree in so much are near duplicates.
/// One that joins hardly any rows, or the same as the whole cross, would only cost a large table.
fn near_duplicate_blocks(
    config: &EffectsConfig,
    observations: &Observations,
    blocks: &[Block],
    job: &Job,
) -> Result<Vec<Block>> {
    let is_id = |variable: &&Variable| {
        config.fields[variable.field].kind == FieldKind::Id || matches!(variable.reading, Reading::Nearest(_))
    };
    let plain = blocks.iter().filter(|block| block.is_plain(observations));
    let ids = Vec::from_iter(plain.filter_map(Block::only_variable).filter(is_id));
    if !NEAR_DUPLICATE_COLUMNS.contains(&ids.len()) {
        return Ok(Vec::new());
    }
    // The last of these leaves none out.
    let without = |left_out: usize| {
        (0..ids.len()).filter(|&place| place != left_out).map(|place| ids[place].clone()).collect()
    };
    let blocks: Vec<Block> = (0..=ids.len()).map(without).collect();
    let rows = observations.rows().min(LEAST_JUDGED_ROWS.max(observations.rows() / JUDGED_PART));
    let repeated_share =
        |block| Ok(1.0 - observations.grouping(block, rows, job)?.groups() as f32 / rows as f32);
    let shares = in_order(blocks.par_iter().map(repeated_share))?;
    let of_whole = shares[ids.len()];
    let is_telling = |place: usize| {
        let expected = if place == ids.len() { 0.0 } else { LEAST_RISE_OF_REPEATS * of_whole };
        shares[place] >= expected + LEAST_REPEATED_SHARE
    };
    Ok((0..blocks.len()).filter(|&place| is_telling(place)).map(|place| blocks[place].clone()).collect())
}

/// The effects' own plain blocks, the crosses whose rows disagree, and those of near duplicates.
fn grouped_blocks(
    config: &EffectsConfig,
    rows: &FitRows,
    fitted: &FittedBlocks,
    is_strong: &[bool],
    takes_crosses: bool,
    job: &Job,
) -> Result<Vec<(Block, Arc<Grouping>)>> {
    let observations = &rows.first.training;
    // The bias has one group, and the trees can bin an amount themselves.
    let is_useful = |block: &Block| {
        !block.variables.is_empty()
            && (takes_crosses || !block.is_cross())
            && !block.only_variable().is_some_and(Variable::is_binned)
            && block.is_plain(observations)
            && block.fields().all(|field| is_strong[field] && config.fields[field].kind != FieldKind::Words)
    };
    let own = fitted.blocks.iter().enumerate().filter(|(_, block)| is_useful(block));
    let mut blocks =
        Vec::from_iter(own.map(|(place, block)| (block.clone(), Some(fitted.fit.grouping(place).clone()))));
    let near_duplicates = if takes_crosses {
        near_duplicate_blocks(config, observations, &fitted.blocks, job)?
    } else {
        Vec::new()
    };
    let others = [fitted.disagreeing.clone(), near_duplicates].concat();
    blocks.extend(others.into_iter().map(|block| (block, None)));
    let blocks = in_order(blocks.into_par_iter().map(|(block, grouping)| {
        let grouping = match grouping {
            Some(known) => known,
            None => Arc::new(observations.grouping(&block, observations.rows(), job)?),
        };
        Ok((block, grouping))
    }))?;
    let is_long = rows.later_rows() > LONG_LOG * observations.rows();
    let is_small = |(block, grouping): &(Block, Arc<Grouping>)| {
        !block.is_cross() || grouping.groups() * ROWS_OF_A_LONG_LOGS_GROUP <= observations.rows()
    };
    Ok(blocks.into_iter().filter(|grouped| !is_long || is_small(grouped)).collect())
}

/// The places among the features of the counts of the dates that matter, and that every training row shared with
/// many others. Trees that were fitted in folds have never seen a row of a new date.
pub fn counts_of_dates(posterior: &Posterior, features: &TreeFeatures) -> Vec<usize> {
    let fields = &posterior.config.fields;
    let priors = || posterior.tables.iter().skip(1).map(|table| &table.prior);
    let all_gains: f32 = priors().map(|prior| prior.gain.max(0.0)).sum();
    let is_date = |table: &GroupTable| {
        let Some(&Variable { field, .. }) = table.block.only_variable() else { return false };
        let own = priors().filter(|prior| prior.block.fields().any(|crossed| crossed == field));
        let gain: f32 = own.map(|prior| prior.gain.max(0.0)).sum();
        let are_shared = posterior.learned >= ROWS_OF_A_DATE * table.group_count() as u64;
        fields[field].kind == FieldKind::Date && are_shared && gain > DATE_SHARE * all_gains
    };
    let is_count = |feature: &TreeFeature| matches!(*feature, TreeFeature::Count { table } if is_date(&features.groups[table]));
    features
        .list()
        .iter()
        .enumerate()
        .filter(|(_, feature)| is_count(feature))
        .map(|(place, _)| place)
        .collect()
}

/// Whether the table has quantities, on which trees alone may beat the effects.
pub fn has_quantities(posterior: &Posterior) -> bool {
    let gain_of = |counts: fn(&Block) -> bool| -> f32 {
        let priors = posterior.tables.iter().skip(1).map(|table| &table.prior);
        priors.filter(|prior| counts(&prior.block)).map(|prior| prior.gain.max(0.0)).sum()
    };
    let of_bins =
        gain_of(|block| block.variables.iter().any(|variable| variable.is_binned() || variable.is_trend()));
    posterior.config.fields.iter().any(|field| matches!(field.kind, FieldKind::Amount | FieldKind::Linear))
        || of_bins > QUANTITY_SHARE * gain_of(|_| true)
}
