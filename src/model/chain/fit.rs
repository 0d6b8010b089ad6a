//! Fitting a chain on rows that are all in memory.

use std::collections::HashSet;
use std::sync::Arc;

use super::fitted::{Chain, ChainSettings};
use super::leaks::{check_monotone, check_unsampled, is_cross_fitted, reveals_labels, single_events};
use crate::data::{Batch, ClassLimit, Classes, Column, Header, Incremental, Inputs};
use crate::encode::{Encoder, Feature, Holdout, Statistic, TrainingColumns};
use crate::error::{Result, invalid};
use crate::model::members::ColumnUnion;
use crate::model::{Model, ModelSettings, SettingsTree};
use crate::predict::{Fit, Origin, PredictorSettings, Setup, SinglePredictor, Validation};
use crate::runtime::Job;
use crate::settings::Name;

/// What a fit may be told beside its rows.
#[derive(Default)]
pub struct ChainOptions<'a> {
    /// For each encoder, the fold of each row, if its settings are not to decide that.
    pub splitters: Vec<Option<&'a [u32]>>,
    /// They are needed only if the rows may lack one.
    pub classes: Option<&'a Column>,
    pub validation: Validation,
    /// For `Validation::Separate`, with the columns of [`ChainFit::inputs`] by name.
    pub validation_rows: Option<Batch>,
}

/// A chain that knows its columns, and has seen no rows.
pub struct ChainFit {
    settings: ChainSettings,
    header: Header,
    encoders: Vec<Arc<Encoder>>,
    model: SettingsTree,
    /// The columns of the table that the model gets.
    kept: Vec<String>,
}

fn regresses(model: &SettingsTree) -> bool {
    model.settings.predictor().is_ok_and(|model| !model.common.loss.has_classes())
}

impl ChainFit {
    /// If the header is open-ended, the model learns the rows as in a first `partial_fit`.
    pub fn new(tree: &SettingsTree, header: Header) -> Result<Self> {
        let settings = tree.settings.chain()?;
        let mut members = tree.seeded_members()?;
        let model = members.pop().ok_or_else(|| invalid!("a Chain needs a model"))?;
        let encoder = |SettingsTree { mut settings, .. }| {
            if regresses(&model) && settings.description().get("target") == Some("auto".to_owned()) {
                settings = settings.with("target", "real")?;
            }
            Ok(Arc::new(Encoder::new(settings.encoder()?, &header)?))
        };
        let encoders: Vec<_> = members.into_iter().map(encoder).collect::<Result<_>>()?;

        let mut kept = header.features.clone();
        for dropped in header.resolve_all(&settings.drop)? {
            // A struct is no feature itself, and its fields are named like `user.age`.
            let fields = (!header.features.contains(&dropped)).then(|| format!("{dropped}."));
            kept.retain(|name| {
                *name != dropped && !fields.as_ref().is_some_and(|start| name.starts_with(start))
            });
        }
        let fit = Self { settings, header, encoders, model, kept };
        fit.check_names().map(|()| fit)
    }

    fn check_names(&self) -> Result<()> {
        let mut names = HashSet::<String>::from_iter(self.kept.clone());
        let mut outputs = self.encoders.iter().flat_map(|encoder| encoder.output_names(str::to_owned));
        match outputs.find(|name| !names.insert(name.clone())) {
            Some(name) => {
                Err(invalid!("two columns of the model would be named '{name}'; rename or drop one"))
            }
            None => Ok(()),
        }
    }

    /// The model's classes, if they are more than two. An encoder alone would take whole numbers for real values.
    fn many_classes(&self, batch: &Batch) -> Option<Column> {
        (!regresses(&self.model) && self.encoders.iter().any(|encoder| encoder.uses_labels()))
            .then_some(())?;
        // Labels that are no classes are refused by the model.
        let classes =
            Classes::found_within(ClassLimit::Many, batch.labels().ok()?, self.header.textual).ok()?;
        (classes.count() > 2).then(|| classes.as_column())
    }

    pub fn inputs(&self) -> Inputs {
        let mut used = ColumnUnion::default();
        used.places(&self.kept);
        self.encoders.iter().for_each(|encoder| _ = used.places(&encoder.inputs.used));
        self.header.inputs(used.names)
    }

    /// Those that [`Self::fit`] takes, by name.
    pub fn training_columns(&self) -> Result<TrainingColumns> {
        let mut all = TrainingColumns { required: self.kept.clone(), optional: Vec::new() };
        for encoder in &self.encoders {
            let own = encoder.training_columns(&self.header)?;
            all.required.extend(own.required);
            all.optional.extend(own.optional);
        }
        Ok(all)
    }

    pub fn fit(mut self, batch: &Batch, options: &ChainOptions, job: &Job) -> Result<Chain<Model>> {
        let silent = &job.silent();
        let found = options.classes.is_none().then(|| self.many_classes(batch)).flatten();
        let mut features = Vec::new();
        for (place, encoder) in self.encoders.iter_mut().map(Arc::make_mut).enumerate() {
            let splitter = options.splitters.get(place).copied().flatten();
            encoder.set_up(batch, options.classes.or(found.as_ref()), silent)?;
            features.push(encoder.fit_transform(&self.header, batch, splitter, silent)?);
            if !regresses(&self.model) {
                check_unsampled(encoder, batch)?;
            }
        }
        // The classes have now named their outputs.
        self.check_names()?;
        let rows = match self.events(batch, options, silent)? {
            Some(events) => self.encode_events(batch, &events, features, silent)?,
            None => self.widened(batch, features)?,
        };
        let encode = |held: &Batch| {
            let encoders = self.encoders.iter();
            let later = encoders.map(|encoder| encoder.transform_ahead(held, held, silent));
            self.widened(held, later.collect::<Result<_>>()?)
        };
        let held = options.validation_rows.as_ref().map(encode).transpose()?;
        let model = self.fit_model(&self.model, &rows, held.as_ref(), options, job)?;
        Chain::new(self.settings, self.encoders, model)
    }

    /// The columns that are kept, and then each encoder's features.
    fn widened(&self, batch: &Batch, features: Vec<Vec<Feature>>) -> Result<Batch> {
        let mut table = batch.table.select_named(&self.kept)?;
        let encoders = self.encoders.iter().zip(features);
        table.columns.extend(encoders.flat_map(|(encoder, features)| encoder.columns_of(features)));
        Ok(Batch { table, ..batch.clone() })
    }

    /// The row of each event, if the rows are sums by the very columns of a block. Its means would then have
    /// nothing left once a row is held out.
    fn events(&self, batch: &Batch, options: &ChainOptions, job: &Job) -> Result<Option<Vec<u32>>> {
        let columns = &self.header.features;
        let has_whole_block = |encoder: &Arc<Encoder>| {
            let mut means = encoder.outputs.iter().filter(|output| is_cross_fitted(encoder, output));
            means.any(|output| output.block.len() == columns.len())
        };
        let has_plain_folds =
            |encoder: &Arc<Encoder>| matches!(encoder.settings.holdout, None | Some(Holdout::Folds(_)));
        let are_folds =
            self.encoders.iter().all(has_plain_folds) && options.splitters.iter().all(Option::is_none);
        if self.settings.drop.is_empty() || !are_folds || !self.encoders.iter().any(has_whole_block) {
            return Ok(None);
        }
        single_events(batch, columns, self.settings.seed, job)
    }

    /// A row for each event, whose means come from folds of the events.
    fn encode_events(
        &self,
        batch: &Batch,
        events: &[u32],
        features: Vec<Vec<Feature>>,
        job: &Job,
    ) -> Result<Batch> {
        let single = Batch { weights: None, ..batch.take(events)? };
        let encode = |(encoder, of_sums): (&Arc<Encoder>, Vec<Feature>)| {
            if encoder.is_history() {
                return Ok(of_sums.iter().map(|feature| feature.take(events)).collect());
            }
            let outputs = encoder.outputs.iter().zip(of_sums).zip(encoder.cross_fit(&single, job)?);
            let pick = |((output, of_sums), of_events): ((_, Feature), _)| {
                if is_cross_fitted(encoder, output) { of_events } else { of_sums.take(events) }
            };
            Ok(outputs.map(pick).collect())
        };
        self.widened(&single, self.encoders.iter().zip(features).map(encode).collect::<Result<_>>()?)
    }

    /// The header and the settings of a single model. It bins the outputs that it gets, unless it gives them a
    /// role itself, since it would take counts for ids.
    fn prepare(&self, settings: &ModelSettings) -> Result<(Header, PredictorSettings)> {
        let description = &settings.predictor()?.description;
        let role = |role: &str| description.get::<Vec<Name>>(role).unwrap_or_default();
        let named = HashSet::<Name>::from_iter(
            ["numeric", "binned", "categorical", "text"].into_iter().flat_map(role),
        );
        let mut binned = role("binned");
        let mut header = Header { features: self.kept.clone(), unnamed: false, ..self.header.clone() };
        // A position counts the model's own columns, which differ from the table's if any is dropped.
        header.spellings.retain(|name, column| self.settings.drop.is_empty() || name.to_string() == *column);
        let own = header.clone();
        for encoder in &self.encoders {
            check_monotone(description, &own, encoder)?;
            for (output, name) in encoder.outputs.iter().zip(encoder.output_names(str::to_owned)) {
                let as_named = Name::Text(name.clone());
                let is_leak =
                    is_cross_fitted(encoder, output) && reveals_labels(description, &own, &output.block);
                if is_leak && !description.columns.contains(&as_named) {
                    continue;
                }
                header.features.push(name);
                if output.statistic != Statistic::Id && !named.contains(&as_named) {
                    binned.push(as_named);
                }
            }
        }
        Ok((header, settings.with("binned", serde_json::json!(binned))?.predictor()?))
    }

    fn fit_model(
        &self,
        tree: &SettingsTree,
        rows: &Batch,
        held: Option<&Batch>,
        options: &ChainOptions,
        job: &Job,
    ) -> Result<Model> {
        if let ModelSettings::Average(_) = tree.settings {
            let members = tree.seeded_members()?;
            let members = members.iter().map(|member| self.fit_model(member, rows, held, options, job));
            return Model::of_members(&tree.settings, members.collect::<Result<_>>()?);
        }
        let silent = &job.silent();
        let (mut header, settings) = self.prepare(&tree.settings)?;
        header.weight.take_if(|_| rows.weights.is_none());
        let select = |batch: &Batch| batch.select_named(&header.features);
        let rows = &select(rows)?;
        if header.is_open_ended {
            let mut model =
                SinglePredictor::new(Setup::new(settings, &header, rows, options.classes, silent)?)?;
            return model.update(rows, job).map(|()| Model::Predictor(model.into()));
        }
        let mut fit =
            Fit::begin(settings, &header, rows, options.classes, options.validation, Origin::Table, silent)?;
        fit.add(rows, job)?;
        while fit.needs_another_pass(silent)? {
            fit.add(rows, job)?;
        }
        held.into_iter().try_for_each(|held| fit.validate_on(&select(held)?, job))?;
        Ok(Model::Predictor(fit.finish(job)?.into()))
    }
}
