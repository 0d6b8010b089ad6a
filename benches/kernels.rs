//! The inner kernels, on data that is already in the core's own form.

use std::hint::black_box;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use manyhot::clicks::{ClickModel, Labelled, Training};
use manyhot::data::{Interner, Pairs, Table};
use manyhot::hash::{combine, unit};
use manyhot::rank::{Catalogue, Exclusions, top_n};
use manyhot::recommend::{Gammas, Prior, als, noise};
use manyhot::runtime::Job;
use serde_json::{from_value, json};

const ROWS: u64 = 200_000;
const FIELDS: u64 = 22;

/// A skewed id below `values`.
fn id(stream: u64, row: u64, values: u64) -> u64 {
    (values as f32).powf(unit(combine(stream, row))) as u64 - 1
}

fn epochs(criterion: &mut Criterion) {
    let column =
        |field| Int64Array::from_iter_values((0..ROWS).map(|row| id(field, row, 2 << (field / 2)) as i64));
    let columns = (0..FIELDS).map(|field| (field.to_string(), Arc::new(column(field)) as ArrayRef));
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let table = Table::new(&batch.schema(), &[batch], 0);
    let labels: Vec<f32> = (0..ROWS).map(|row| f32::from(id(FIELDS, row, 32) == 0)).collect();
    let machine = |field_aware, factors| {
        json!({"machine": {"field_aware": field_aware, "factors": factors, "learning_rate": 0.05, "l2": 2e-5,
            "linear": true, "min_count": 1, "batch_size": 256}})
    };
    let ftrl = json!({"ftrl": {"alpha": 0.1, "beta": 1, "l1": 1, "l2": 1, "bits": 24, "crosses": []}});
    let (job, mut group) = (&Job::default(), criterion.benchmark_group("epoch"));
    for (name, family) in [("ftrl", ftrl), ("fm", machine(false, 8)), ("ffm", machine(true, 4))] {
        let columns = vec![json!({"name": "", "kind": "categorical"}); FIELDS as usize];
        let settings =
            json!({"columns": columns, "seed": 0, "shuffle": false, "negative_rate": 1, "family": family});
        let mut model = ClickModel::new(from_value(settings).unwrap(), None).unwrap();
        let mut training = Training::new(false).unwrap();
        training.add(&mut model, &Labelled::new(&table, &labels, &[]).unwrap(), 0.0, job).unwrap();
        training.settle(&mut model, job).unwrap();
        group.throughput(Throughput::Elements(ROWS));
        group.bench_function(name, |timer| timer.iter(|| training.epoch(&mut model, job).unwrap()));
    }
}

fn numbering(criterion: &mut Criterion) {
    let keys: Vec<u64> = (0..10 * ROWS).map(|row| id(0, row, 1 << 23)).collect();
    let number = || Interner::default().intern_slice(black_box(&keys), &Job::default()).unwrap();
    criterion.bench_function("number 2M keys", |timer| timer.iter(number));
}

fn factors(criterion: &mut Criterion) {
    let (job, keys) = (&Job::default(), Vec::from_iter(0..10_000));
    let events = |_: &()| (0..ROWS).map(|row| ((row % 10_000) as u32, id(0, row, 10_000) as u32, 1.0));
    let pairs = Pairs::collect((keys.len(), keys.len()), &[()], events, job).unwrap();

    let prior = Prior { shape: 0.3, activity_shape: 0.3, activity_mean: 1.0, hierarchical: true };
    let [mut users, items] = [0, 1].map(|seed| Gammas::start(prior, &keys, 100, seed, job).unwrap());
    criterion
        .bench_function("hpf users", |timer| timer.iter(|| users.update(&items, Some(&pairs), job).unwrap()));

    let [start, items] = [0, 1].map(|seed| noise(&keys, 64, (-0.1, 0.1), seed).unwrap());
    let settings = from_value(json!({"alpha": 2, "l2": 10, "steps": 3})).unwrap();
    let step = || als::step(&mut start.clone(), &items, &pairs, settings, job).unwrap();
    criterion.bench_function("als users", |timer| timer.iter(step));

    let (catalogue, rows) = (Catalogue::new(&items, None).unwrap(), Vec::from_iter(0..2000));
    let without = Exclusions { seen: Some(&pairs), denied: &[] };
    let rank = || top_n(&start, &rows, &catalogue, 20, without, job).unwrap();
    criterion.bench_function("top 20", |timer| timer.iter(rank));
}

criterion_group! {
    name = kernels;
    config = Criterion::default().sample_size(20);
    targets = epochs, numbering, factors
}
criterion_main!(kernels);
