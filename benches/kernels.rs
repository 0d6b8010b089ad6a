//! The inner kernels, on data that is already in the core's own form.

use std::borrow::Cow;
use std::hint::black_box;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use manyhot::data::{Batch, Column, Incremental, Interner, Pair, Pairs, Shape, Table};
use manyhot::hash::{combine, unit};
use manyhot::model::ModelSettings;
use manyhot::predict::SinglePredictor;
use manyhot::rank::{Catalogue, Filter, dot_products, top_n};
use manyhot::recommend::hpf::{GammaPrior, Gammas};
use manyhot::recommend::{als, noise};
use manyhot::runtime::Job;
use manyhot::settings::Arguments;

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
    let labels = Int64Array::from_iter_values((0..ROWS).map(|row| i64::from(id(FIELDS, row, 32) == 0)));
    let rows = Batch {
        table: Table::from(&batch),
        labels: Some(Column::of("click", Arc::new(labels))),
        weights: None,
        exposures: None,
    };
    let job = &Job::default();
    let mut group = criterion.benchmark_group("pass");
    for kind in ["FTRL", "FM", "FFM"] {
        let arguments = Arguments::default().with("epochs", 1).with("shuffle", false);
        let Ok(ModelSettings::Predictor(settings)) = ModelSettings::read(kind, &arguments) else {
            unreachable!()
        };
        let mut model = SinglePredictor::fit(settings, &rows, job).unwrap();
        group.throughput(Throughput::Elements(ROWS));
        group.bench_function(kind, |timer| timer.iter(|| model.update(&rows, job).unwrap()));
    }
}

fn numbering(criterion: &mut Criterion) {
    let keys: Vec<u64> = (0..10 * ROWS).map(|row| id(0, row, 1 << 23)).collect();
    let number = || Interner::default().intern_slice(black_box(&keys), &Job::default()).unwrap();
    criterion.bench_function("number 2M keys", |timer| timer.iter(number));
}

fn factors(criterion: &mut Criterion) {
    let job = &Job::default();
    let keys = Vec::from_iter(0..10_000);
    let events = |_: &()| {
        (0..ROWS).map(|row| Pair {
            row: (row % 10_000) as u32,
            column: id(0, row, 10_000) as u32,
            value: 1.0,
        })
    };
    let pairs = Pairs::collect(Shape { rows: keys.len(), columns: keys.len() }, &[()], events, job).unwrap();

    let prior = GammaPrior { shape: 0.3, activity_shape: 0.3, activity_mean: 1.0, hierarchical: true };
    let [mut users, items] = [0, 1].map(|seed| Gammas::start(prior, &keys, 100, seed, job).unwrap());
    criterion
        .bench_function("hpf users", |timer| timer.iter(|| users.update(&items, Some(&pairs), job).unwrap()));

    let [start, items] = [0, 1].map(|seed| noise(&keys, 64, -0.1..0.1, seed).unwrap());
    let solver = als::ConjugateGradient { alpha: 2.0, l2: 10.0, steps: 3 };
    let step = || solver.step(&mut start.clone(), &items, &pairs, job).unwrap();
    criterion.bench_function("als users", |timer| timer.iter(step));

    let catalogue = Catalogue::new(&items, None).unwrap();
    let scores = dot_products(Cow::Borrowed(&start), Cow::Owned(catalogue)).unwrap();
    let rows = Vec::from_iter(0..2000);
    let filters = |place| Filter { seen: pairs.row(place), ..Filter::default() };
    let rank = || top_n(&scores, &rows, 20, filters, job).unwrap();
    criterion.bench_function("top 20", |timer| timer.iter(rank));
}

criterion_group! {
    name = kernels;
    config = Criterion::default().sample_size(20);
    targets = epochs, numbering, factors
}
criterion_main!(kernels);
