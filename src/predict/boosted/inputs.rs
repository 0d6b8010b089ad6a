//! Which amounts, words and groups the trees are given.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use rayon::prelude::*;

use super::groups::{GroupSums, OutputLabels};
use crate::error::Result;
use crate::features::FieldKind;
use crate::predict::effects::{
    Block, EffectsConfig, EncodedRows, FittedBlocks, Observations, Posterior, Reading, Variable,
};
use crate::runtime::{Job, in_order};

/// The numbers of id columns for which near duplicates are looked for. With fewer, all but one is a single
/// column; with more, hardly two rows agree in so many.
const NEAR_DUPLICATE_COLUMNS: RangeInclusive<usize> = 3..=12;
/// Whole numbers may be ids. They count as quantities once blocks of their bins hold this share of the evidence.
const QUANTITY_SHARE: f32 = 0.1;

/// The fields whose numbers the trees see as they are.
pub fn amount_fields(config: &EffectsConfig, observations: &Observations) -> Vec<usize> {
    let is_used = |&field: &usize| {
        let kind = config.fields[field].kind;
        kind == FieldKind::Linear || (kind.is_amount() && observations.is_plain(field))
    };
    (0..config.fields.len()).filter(is_used).collect()
}

/// For each column of text, the places of the blocks of its words.
pub fn text_blocks(posterior: &Posterior) -> Vec<Vec<usize>> {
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
fn near_duplicate_blocks(
    config: &EffectsConfig,
    observations: &Observations,
    blocks: &[Block],
) -> Vec<Block> {
    let is_id = |variable: &&Variable| {
        config.fields[variable.field].kind == FieldKind::Id || matches!(variable.reading, Reading::Nearest(_))
    };
    let plain = blocks.iter().filter(|block| block.is_plain(observations));
    let ids = Vec::from_iter(plain.filter_map(Block::only_variable).filter(is_id));
    if !NEAR_DUPLICATE_COLUMNS.contains(&ids.len()) {
        return Vec::new();
    }
    // The last of these leaves none out.
    let without = |left_out: usize| {
        (0..ids.len()).filter(|&place| place != left_out).map(|place| ids[place].clone()).collect()
    };
    (0..=ids.len()).map(without).collect()
}

/// The sums of the effects' own plain blocks, of the crosses whose rows disagree, and of near duplicates.
pub fn group_sums(
    config: &EffectsConfig,
    observations: &Observations,
    fitted: &FittedBlocks,
    averaged: &[OutputLabels],
    job: &Job,
) -> Result<Vec<GroupSums>> {
    // The bias has one group, and the trees can bin an amount themselves.
    let is_useful = |block: &Block| {
        !block.variables.is_empty()
            && !block.only_variable().is_some_and(Variable::is_binned)
            && block.is_plain(observations)
            && block.fields().all(|field| config.fields[field].kind != FieldKind::Words)
    };
    let own = fitted.blocks.iter().enumerate().filter(|(_, block)| is_useful(block));
    let mut blocks =
        Vec::from_iter(own.map(|(place, block)| (block.clone(), Some(fitted.fit.grouping(place).clone()))));
    let others =
        [fitted.disagreeing.clone(), near_duplicate_blocks(config, observations, &fitted.blocks)].concat();
    blocks.extend(others.into_iter().map(|block| (block, None)));
    in_order(blocks.into_par_iter().map(|(block, grouping)| {
        let grouping = match grouping {
            Some(known) => known,
            None => Arc::new(observations.grouping(&block, observations.rows(), job)?),
        };
        GroupSums::new(block, grouping, &observations.labels.events, averaged)
    }))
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
