//! The model file with its checksum made right again, and then the use of whatever loads.
#![no_main]

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use manyhot::data::{Batch, Column, Incremental, Table};
use manyhot::model::{Model, Saved};
use manyhot::recommend::Request;
use manyhot::runtime::Job;

fn batch(columns: usize) -> Option<Batch> {
    let integers = |values: [i64; 3]| Arc::new(Int64Array::from(values.to_vec())) as ArrayRef;
    let rows =
        RecordBatch::try_from_iter((0..columns).map(|at| (at.to_string(), integers([0, 1, 99])))).ok()?;
    Some(Batch {
        table: Table::from(&rows),
        labels: Some(Column::of("y", integers([0, 1, 1]))),
        weights: None,
        exposures: None,
    })
}

fn use_model(model: &Model, job: &Job) -> Option<()> {
    match model {
        Model::Predictor(clicks) => {
            let batch = batch(clicks.setup.schema.columns.len())?;
            drop(model.predictor().ok()?.scores(&batch.table, job));
            drop(clicks.explain(&batch.table, None, job));
            Arc::unwrap_or_clone(clicks.clone()).update(&batch, job).ok()
        }
        Model::Average(_) | Model::Chain(_) => {
            model.members().iter().try_for_each(|member| use_model(member, job))
        }
        Model::Encoder(encoder) => {
            let batch = batch(encoder.inputs.used.len())?;
            drop(encoder.transform(&batch.table, job));
            Arc::unwrap_or_clone(encoder.clone()).update(&batch, job).ok()
        }
        Model::Recommender(recommender) => {
            recommender.recommend(&[0], &Request { n: 3, ..Request::default() }, job).map(drop).ok()
        }
    }
}

libfuzzer_sys::fuzz_target!(|given: &[u8]| {
    let mut bytes = given.to_vec();
    if let Some((body, checksum)) = bytes.split_last_chunk_mut() {
        *checksum = xxhash_rust::xxh3::xxh3_64(body).to_le_bytes();
    }
    if let Ok(saved) = Saved::read(&bytes, &Job::default()) {
        use_model(&saved.model, &Job::default());
    }
});
