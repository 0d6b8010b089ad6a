//! FM and field-aware FM, which share a vocabulary, a layout of weights and a training loop.
//!
//! Rendle, *Factorization Machines*, 2010. Juan, Zhuang, Chin and Lin, *Field-aware Factorization Machines for CTR
//! Prediction*, 2016. The steps are AdaGrad's: Duchi, Hazan and Singer, *Adaptive Subgradient Methods for Online
//! Learning and Stochastic Optimization*, 2011.
//!
//! Training is model-parallel. The weights are cut into shards by field. A shard scores and updates its weights alone,
//! given only the sum of all shards' partial results, so threads own shards and never write the same cache line.
//!
//! 1. `config` is the hyperparameters, and `embeddings` the layout of the weights.
//! 2. `fm` and `ffm` are the kernels on one shard, and `kernels` picks between them.
//! 3. `model` holds the shards, and a `vocabulary` for each field.
//! 4. `learner` fills the vocabularies, and `minibatch` trains. `scoring` scores, and `saving` saves and merges.
//! 5. `settings` starts one.

mod config;
mod embeddings;
mod ffm;
mod fm;
mod kernels;
mod learner;
mod minibatch;
mod model;
mod saving;
mod scoring;
mod settings;
mod vocabulary;

pub(super) use config::{FmConfig, MiniBatch};
pub(super) use embeddings::{
    BLANK, EmbeddingTable, SHARD_FIELDS, WeightCell, WeightShard, bounded, prefetch_cell,
};
pub(super) use model::FactorizationMachine;
pub use settings::settings;
pub(super) use vocabulary::FieldVocabulary;
