//! The model file with its checksum made right again, and then the use of whatever loads.
#![no_main]

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use manyhot::archive::Archive;
use manyhot::clicks::{ClickModel, Labelled};
use manyhot::data::{Pairs, Table};
use manyhot::encode::{Encoder, Labels};
use manyhot::runtime::Job;

/// The settings of the block encoder in `tests/saved`.
const ENCODER: &str = r#"{"columns": 3, "unique": [2], "smoothing": 10, "midpoint": 0,
    "outputs": [{"count": [0]}, {"mean": [0]}, {"unique": [0]}, {"count": [0, 1]}, {"mean": [0, 1]}, {"unique": [0, 1]}]}"#;

fn table(columns: usize) -> Option<Table> {
    let column = |at: usize| (at.to_string(), Arc::new(Int64Array::from(vec![0, 1, 99])) as ArrayRef);
    let batch = RecordBatch::try_from_iter((0..columns).map(column)).ok()?;
    Some(Table::new(&batch.schema(), &[batch], 0))
}

fn use_model(mut archive: Archive, job: &Job) -> Option<()> {
    let description: serde_json::Value =
        serde_json::from_slice(&archive.take::<Vec<u8>>("model").ok()?).ok()?;
    if let Some(layout) = description["fitted"].get("layout") {
        let mut model =
            ClickModel::new(serde_json::from_value(layout.clone()).ok()?, Some(&mut archive)).ok()?;
        let table = table(model.schema.columns.len())?;
        drop((model.score(&table, job), model.explain(&table, None, job)));
        model.update(&Labelled::new(&table, &[0.0, 1.0, 1.0], &[]).ok()?, job).ok()
    } else if description["fitted"].get("plan").is_some() {
        let mut encoder = Encoder::load(serde_json::from_str(ENCODER).ok()?, &mut archive).ok()?;
        drop(encoder.transform(&table(3)?, job));
        encoder.update(&table(3)?, Labels { values: &[0.0, 1.0, 1.0], weights: &[] }, job).ok()
    } else {
        Pairs::load(&mut archive, (20, 24)).ok()?.transposed(job).map(drop).ok()
    }
}

libfuzzer_sys::fuzz_target!(|given: &[u8]| {
    let mut bytes = given.to_vec();
    if let Some((body, checksum)) = bytes.split_last_chunk_mut() {
        *checksum = xxhash_rust::xxh3::xxh3_64(body).to_le_bytes();
    }
    if let Ok(archive) = Archive::from_bytes(&bytes) {
        use_model(archive, &Job::default());
    }
});
