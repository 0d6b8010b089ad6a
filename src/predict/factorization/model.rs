//! The parameters of FM or FFM.

use std::sync::Arc;

use rayon::prelude::*;

use super::{EmbeddingTable, FieldVocabulary, FmConfig, WeightShard};
use crate::data::Key;
use crate::error::Result;
use crate::features::Numbering;
use crate::hash::{Purpose, combine};
use crate::predict::ModelSpec;
use crate::predict::gradient::{Coordinate, ScaledLoss};
use crate::runtime::Tasks;

/// As FTRL's, for `learning_rate="auto"`. It is smaller, since the vectors move the score too.
const AUTO_STEP: f64 = 0.22;

#[derive(Clone)]
pub struct FactorizationMachine {
    pub config: FmConfig,
    pub loss: ScaledLoss,
    /// The learning rate, with "auto" worked out.
    pub rate: f32,
    seed: u64,
    /// One for each field. They are shared with the copy that early stopping keeps.
    pub vocabularies: Arc<Vec<FieldVocabulary>>,
    pub shards: Vec<WeightShard>,
    /// Where each field's tables are.
    table_places: Vec<Vec<TablePlace>>,
    pub bias: Coordinate,
    /// Rows learned, which set the batch size.
    pub steps: u64,
}

#[derive(Clone, Copy)]
struct TablePlace {
    shard: usize,
    table: usize,
}

impl FactorizationMachine {
    pub fn new(config: FmConfig, ModelSpec { schema, common, objective, .. }: ModelSpec) -> Result<Self> {
        let fields = schema.fields();
        config.check(fields)?;
        let shards = config.shards(fields);
        let mut table_places = vec![Vec::new(); fields];
        for (shard, WeightShard { tables, .. }) in shards.iter().enumerate() {
            for (table, EmbeddingTable { field, .. }) in tables.iter().enumerate() {
                table_places[*field].push(TablePlace { shard, table });
            }
        }
        let vocabularies = Arc::new(vec![FieldVocabulary::default(); fields]);
        let bias = Coordinate { weight: 0.0, squares: 1.0 };
        let rate = config.learning_rate.fixed().unwrap_or_else(|| schema.rate_for(AUTO_STEP)) as f32;
        let loss = ScaledLoss::new(objective);
        Ok(Self { config, loss, rate, seed: common.seed, vocabularies, shards, table_places, bias, steps: 0 })
    }

    pub fn tables(&self) -> impl Iterator<Item = &EmbeddingTable> {
        self.shards.iter().flat_map(|shard| &shard.tables)
    }

    pub fn tables_mut(&mut self) -> impl IndexedParallelIterator<Item = &mut EmbeddingTable> {
        Vec::from_iter(self.shards.iter_mut().flat_map(|shard| &mut shard.tables)).into_par_iter()
    }

    pub fn tables_of(&self, field: usize) -> impl Iterator<Item = &EmbeddingTable> {
        self.table_places[field].iter().map(|place| &self.shards[place.shard].tables[place.table])
    }

    pub fn each_table_mut(&mut self, field: usize, mut change: impl FnMut(&mut EmbeddingTable)) {
        for place in &self.table_places[field] {
            change(&mut self.shards[place.shard].tables[place.table]);
        }
    }

    /// Gives weights to the values that have got slots since the last call.
    pub fn allocate(&mut self) -> Result<()> {
        let config = self.config;
        let vocabularies = self.vocabularies.clone();
        let allocated = |field| self.tables_of(field).next().map_or(1, EmbeddingTable::slots);
        let new_slots = (0..vocabularies.len()).map(|field| vocabularies[field].count() - allocated(field));
        config.ensure_room(vocabularies.len(), new_slots.sum())?;
        let seed = Purpose::Start.seed(self.seed);
        let linear = config.parameters(vocabularies.len()) - 1;
        self.tables_mut().try_run_each(|table| -> Result<()> {
            let vocabulary = &vocabularies[table.field];
            let seed = combine(seed, table.field as u64);
            let drawn = |key: Key| {
                let seed = combine(seed, key);
                let weight = move |parameter| config.initial_weight(combine(seed, parameter as u64));
                move |parameter| if parameter == linear { 0.0 } else { weight(parameter) }
            };
            let known = table.slots();
            table.grow(vocabulary.count())?;
            if !vocabulary.rare_has_weights {
                (known..vocabulary.count())
                    .for_each(|slot| table.set_weights(slot, drawn(vocabulary.key(slot))));
                if vocabulary.any_rare() {
                    table.set_weights(0, drawn(Key::MAX));
                }
            }
            Ok(())
        })?;
        drop(vocabularies);
        for field in 0..self.vocabularies.len() {
            if self.vocabularies[field].any_rare() && !self.vocabularies[field].rare_has_weights {
                Arc::make_mut(&mut self.vocabularies)[field].rare_has_weights = true;
            }
        }
        Ok(())
    }
}

impl Numbering for FactorizationMachine {
    type Id = u32;

    fn id(&self, field: usize, key: Key) -> u32 {
        self.vocabularies[field].find(key)
    }

    fn ids(&self, field: usize, keys: &[Key]) -> Vec<u32> {
        self.vocabularies[field].find_each(keys)
    }
}
