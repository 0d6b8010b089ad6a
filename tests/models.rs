//! Every kind of model is fitted, used, saved and loaded with no Python.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use manyhot::data::{Batch, Column, Header, Incremental, Table, Value};
use manyhot::encode::{Encoder, Feature};
use manyhot::hash::{combine, unit};
use manyhot::model::{Chain, ChainFit, ChainOptions, Model, ModelSettings, Saved, SettingsTree};
use manyhot::predict::{Detail, Predictor, SinglePredictor};
use manyhot::recommend::{EventColumns, Interactions, Recommender, Request};
use manyhot::runtime::Job;
use manyhot::settings::Arguments;

const ROWS: u64 = 3000;

fn integers(value: impl Fn(u64) -> u64) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values((0..ROWS).map(|row| value(row) as i64)))
}

fn table(columns: [(&str, ArrayRef); 2]) -> Table {
    Table::from(&RecordBatch::try_from_iter(columns).unwrap())
}

/// Odd sites are clicked nine times in ten, and even ones once.
fn click_log() -> Batch {
    let clicks = integers(|row| u64::from(unit(combine(1, row)) < 0.1 + 0.8 * (row % 2) as f32));
    let table = table([("site", integers(|row| row % 10)), ("app", integers(|row| combine(2, row) % 7))]);
    Batch { table, labels: Some(Column::of("click", clicks)), weights: None, exposures: None }
}

/// Each user plays only the items of the same parity.
fn plays() -> Arc<Interactions> {
    let items = integers(|row| combine(3, row) % 40 * 2 + row % 2);
    Arc::new(
        Interactions::of(&table([("user", integers(|row| row % 100)), ("item", items)]), &Job::default())
            .unwrap(),
    )
}

fn reloaded(model: &Model) -> Model {
    let mut bytes = Vec::new();
    Saved::from(model.clone()).write(Detail::Full, &mut bytes).unwrap();
    Saved::read(&bytes, &Job::default()).unwrap().model
}

fn ensemble(kind: &str, members: &[Model]) -> Model {
    Model::of_members(&ModelSettings::read(kind, &Arguments::default()).unwrap(), members.to_vec()).unwrap()
}

fn click_model(kind: &str) -> SinglePredictor {
    let Ok(ModelSettings::Predictor(settings)) = ModelSettings::read(kind, &Arguments::default()) else {
        panic!("{kind}")
    };
    SinglePredictor::fit(settings, &click_log(), &Job::default()).unwrap()
}

#[test]
fn click_models_learn_the_sites() {
    let job = &Job::default();
    let mut models = Vec::from(
        ["FTRL", "FM", "FFM", "Effects", "BoostedEffects"]
            .map(|kind| Model::Predictor(Arc::new(click_model(kind)))),
    );
    models.push(ensemble("Average", &models));
    for model in models {
        let scored = model.predictor().unwrap().scored(&click_log(), job).unwrap();
        // The labels' own entropy is 0.325, and that of their mean 0.693.
        assert!(scored.mean_loss() < 0.4, "{}", model.description().kind);
        let loaded = reloaded(&model);
        assert_eq!(loaded.predictor().unwrap().scores(&click_log().table, job).unwrap(), scored.scores);
        let first_row = [Value::Whole(0), Value::Whole((combine(2, 0) % 7) as i64)];
        assert_eq!(loaded.predictor().unwrap().score_one(&first_row).unwrap(), scored.scores[0]);
    }
}

#[test]
fn a_click_model_learns_on() {
    let mut model = click_model("FFM");
    model.update(&click_log(), &Job::default()).unwrap();
    assert_eq!(model.rows_seen, 2 * ROWS as usize);
}

#[test]
fn a_later_class_takes_its_sorted_place() {
    let job = &Job::default();
    let of_sites =
        |label: fn(u64) -> u64| Batch { labels: Some(Column::of("kind", integers(label))), ..click_log() };
    let settings = ModelSettings::read("Effects", &Arguments::default()).unwrap().predictor().unwrap();
    let mut model =
        SinglePredictor::fit(settings, &of_sites(|row| 1 + row % 2).take(&[1, 2]).unwrap(), job).unwrap();
    let log = of_sites(|row| row % 10 % 3);
    model.update(&log, job).unwrap();
    let loaded = reloaded(&Model::Predictor(Arc::new(model)));
    let chances = loaded.predictor().unwrap().predictions(&log, job).unwrap();
    for (site, chances) in chances.chunks(3).take(10).enumerate() {
        assert!(chances[site % 3] > 0.9, "site {site} gets {chances:?}");
    }
}

#[test]
fn encoders_count_and_average_the_sites() {
    let log = click_log();
    for kind in ["BlockEncoder", "CountEncoder", "TargetEncoder", "HierarchicalEncoder"] {
        let Ok(ModelSettings::Encoder(settings)) = ModelSettings::read(kind, &Arguments::default()) else {
            panic!("{kind}")
        };
        let mut encoder = Encoder::new(settings, &Header::of(&log.table)).unwrap();
        let held_out = encoder.fit_transform(&Header::of(&log.table), &log, None, &Job::default()).unwrap();
        assert_eq!(held_out.len(), encoder.output_names(str::to_owned).len());
        let loaded = reloaded(&Model::Encoder(Arc::new(encoder)));
        match &loaded.encoder().unwrap().transform_one(&[Value::Whole(1), Value::Whole(0)]).unwrap()[0] {
            Feature::Counts(counts) => assert_eq!(counts, &[ROWS as i64 / 10]),
            Feature::Means(means) => assert!((means[0] - 0.9).abs() < 0.1, "{kind} gives {means:?}"),
            Feature::Small(_) => panic!("{kind} has no such feature by default"),
        }
    }
}

fn recommender(kind: &str, arguments: Arguments) -> Model {
    let Ok(ModelSettings::Recommender(settings)) = ModelSettings::read(kind, &arguments) else {
        panic!("{kind}")
    };
    Model::Recommender(Arc::new(
        Recommender::fit(settings, EventColumns::default(), plays(), &Job::default()).unwrap(),
    ))
}

fn top_three(model: &Model) -> Vec<u32> {
    let request = Request { n: 3, ..Request::default() };
    model.recommender().unwrap().recommend(&[0, 1], &request, &Job::default()).unwrap().items
}

#[test]
fn recommenders_keep_to_each_users_parity() {
    let small = Arguments::default().with("factors", 2).with("iterations", 30);
    let mut models = Vec::from(["HPF", "ALS", "NMF"].map(|kind| recommender(kind, small.clone())));
    models.push(ensemble("Blend", &models));
    models.extend(["Neighbors", "Ranker"].map(|kind| recommender(kind, Arguments::default())));
    models.push(ensemble("Blend", &models));
    for model in models {
        let parities = Vec::from_iter(top_three(&model).iter().map(|item| item % 2));
        assert_eq!(parities, [0, 0, 0, 1, 1, 1], "{}", model.description().kind);
        assert_eq!(top_three(&reloaded(&model)), top_three(&model));
        let extended = model.recommender().unwrap().extended(&plays(), &Job::default()).unwrap();
        assert_eq!(extended.data.rows, 2 * ROWS as usize);
    }
}

#[test]
fn popularity_ranks_by_users() {
    let model = reloaded(&recommender("Popularity", Arguments::default()));
    let users = plays().pairs.column_sizes();
    assert!(top_three(&model)[..3].is_sorted_by_key(|&item| std::cmp::Reverse(users[item as usize])));
}

#[test]
fn settings_are_refused_by_name() {
    let refusal = |arguments| ModelSettings::read("FTRL", &arguments).err().unwrap().to_string();
    assert_eq!(refusal(Arguments::default().with("alpha", -1)), "alpha must be from 1e-12 to 1e9, not -1");
    assert_eq!(refusal(Arguments::default().with("alhpa", 1)), "FTRL has no parameter 'alhpa'");
}

#[test]
fn regressors_learn_each_sites_mean() {
    for kind in
        ["FTRLRegressor", "FMRegressor", "FFMRegressor", "EffectsRegressor", "BoostedEffectsRegressor"]
    {
        let model = reloaded(&Model::Predictor(Arc::new(click_model(kind))));
        let predictor = model.predictor().unwrap();
        assert!(predictor.classes().is_none());
        for (site, wanted) in [(0, 0.1), (1, 0.9)] {
            let score = predictor.score_one(&[Value::Whole(site), Value::Whole(0)]).unwrap();
            assert!((predictor.link().mean(score) - wanted).abs() < 0.15, "{kind} gives {score}");
        }
    }
}

#[test]
fn a_history_counts_the_earlier_rows_of_its_window() {
    let arguments = Arguments::default()
        .with("blocks", ["site"])
        .with("time", "second")
        .with("windows", [35])
        .with("stats", ["count"]);
    let Ok(ModelSettings::Encoder(settings)) = ModelSettings::read("HistoryEncoder", &arguments) else {
        panic!()
    };
    let table = table([("site", integers(|row| row % 10)), ("second", integers(|row| row))]);
    let mut encoder = Encoder::new(settings, &Header::of(&table)).unwrap();
    let log = Batch { table, labels: None, weights: None, exposures: None };
    assert!(encoder.learn(&log, &Job::default()).is_err());
    encoder.set_up(&log, None, &Job::default()).unwrap();
    let mut features = encoder.fit_transform(&Header::of(&log.table), &log, None, &Job::default()).unwrap();
    let wanted = Vec::from_iter((0..ROWS).map(|row| (row / 10).min(3) as f64));
    assert_eq!(features.remove(0).into_floats(), wanted);
}

fn fit_chain(model: &str, arguments: Arguments) -> Chain<Model> {
    let tree = |kind, arguments| SettingsTree::from(ModelSettings::read(kind, &arguments).unwrap());
    let members = ["BlockEncoder", model].map(|kind| tree(kind, Arguments::default())).into();
    let log = click_log();
    let fit = ChainFit::new(&SettingsTree { members, ..tree("Chain", arguments) }, Header::of(&log.table));
    fit.unwrap().fit(&log, &ChainOptions::default(), &Job::default()).unwrap()
}

#[test]
fn a_chain_learns_the_sites_from_their_means_alone() {
    let job = &Job::default();
    let chain = fit_chain("FM", Arguments::default().with("drop", ["site", "app"]));
    let used = &chain.model.predictor().unwrap().inputs().used;
    assert_eq!(used, &["site:count", "site:mean", "app:count", "app:mean"]);
    let scored = chain.scored(&click_log(), job).unwrap();
    assert!(scored.mean_loss() < 0.4);
    let loaded = reloaded(&Model::Chain(Arc::new(chain)));
    assert_eq!(loaded.predictor().unwrap().scores(&click_log().table, job).unwrap(), scored.scores);
}

#[test]
fn a_chain_keeps_the_means_of_ids_from_a_model_that_learns_those() {
    let chain = fit_chain("FM", Arguments::default().with("drop", ["app"]));
    assert_eq!(
        chain.model.predictor().unwrap().inputs().used,
        ["site", "site:count", "app:count", "app:mean"]
    );
}

#[test]
fn a_chain_learns_a_batch_in_all_its_parts_or_in_none() {
    let job = &Job::default();
    let rows_seen = |chain: &Chain<Model>| {
        let Model::Predictor(model) = &chain.model else { panic!() };
        [chain.encoders().next().unwrap().rows_seen(), model.rows_seen].map(|rows| rows as u64)
    };
    let mut chain = fit_chain("FTRL", Arguments::default());
    // The encoder would take these for real values, but the model refuses a third class.
    let three_classes = Batch { labels: Some(Column::of("click", integers(|row| row % 3))), ..click_log() };
    assert!(chain.update(&three_classes, job).is_err());
    assert_eq!(rows_seen(&chain), [ROWS; 2]);
    chain.update(&click_log(), job).unwrap();
    assert_eq!(rows_seen(&chain), [2 * ROWS; 2]);
}

#[test]
fn a_save_replaces_a_file_and_leaves_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.mh");
    for kind in ["FTRL", "FM"] {
        Saved::from(Model::Predictor(Arc::new(click_model(kind)))).save(Detail::Full, &path).unwrap();
        assert_eq!(Saved::open(&path, &Job::default()).unwrap().model.description().kind, kind);
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}
