//! The settings that all click models share, and the trait for those of each kind.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde::Serialize;

use super::class_weights::ClassWeight;
use super::epochs::Epochs;
use super::stopping::Schedule;
use super::trainer::Trainer;
use super::{Objective, Scorer};
use crate::archive::Archive;
use crate::data::{Header, Table};
use crate::error::{Result, counted, ensure, invalid};
use crate::features::{KindOverrides, Schema};
use crate::loss::Loss;
use crate::runtime::Job;
use crate::settings::{Argument, Arguments, Auto, Description, Name, NamedArgument, Reader};

/// The settings of one kind of click model.
pub trait Algorithm: Any + Send + Sync {
    /// How each column becomes features, decided from the first rows.
    fn schema(&self, roles: &KindOverrides, header: &Header, first: &Table, job: &Job) -> Result<Schema>;

    /// Parameters that have learned nothing.
    fn start(&self, schema: &Schema, shared: &CommonSettings, objective: Objective) -> Result<Box<dyn Scorer>>;

    fn load(
        &self,
        schema: &Schema,
        shared: &CommonSettings,
        objective: Objective,
        archive: &Archive,
        compact: bool,
    ) -> Result<Box<dyn Scorer>>;

    fn schedule(&self) -> Schedule;

    /// The share of the rows that a fit validates on, unless it is told otherwise.
    fn validation_share(&self) -> f32;

    /// What keeps the rows of a fit: in memory, or `on_disk`.
    fn trainer(&self, on_disk: bool) -> Result<Box<dyn Trainer>> {
        Ok(Box::new(Epochs::new(on_disk)?))
    }

    /// Whether a fit must have all its rows before it learns any.
    fn needs_all_rows(&self) -> bool {
        false
    }
}

#[derive(Clone)]
pub struct PredictorSettings {
    pub description: Description,
    pub(super) shared: CommonSettings,
    pub(super) recipe: Arc<dyn Algorithm>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Task {
    Classification,
    Regression,
}

#[derive(Clone, Serialize)]
pub struct CommonSettings {
    pub negative_rate: f64,
    pub(super) class_weight: Option<ClassWeight>,
    pub loss: Loss,
    #[serde(flatten)]
    pub roles: KindOverrides,
    pub seed: u64,
}

impl PredictorSettings {
    pub(super) fn read<R: Algorithm + Serialize>(
        kind: &'static str,
        task: Task,
        arguments: &Arguments,
        read_recipe: impl for<'a> FnOnce(&'a Reader<'a>) -> Result<R>,
    ) -> Result<Self> {
        let given = Reader::new(kind, arguments);
        let recipe = read_recipe(&given)?;
        let shared = CommonSettings {
            negative_rate: given.or("negative_rate", 1.0).number(1e-6, 1.0)?,
            class_weight: given.optional("class_weight").as_ref().map(ClassWeight::read).transpose()?,
            loss: match task {
                Task::Classification => Loss::Logistic,
                Task::Regression => given.or("loss", "squared").choice(&[Loss::Squared, Loss::Poisson])?,
            },
            roles: KindOverrides::read(&given)?,
            seed: given.seed()?,
        };
        let mut description = given.describe_both(&shared, &recipe)?;
        let of_the_other_task: &[&str] =
            if task == Task::Classification { &["loss"] } else { &["negative_rate", "class_weight", "metric"] };
        for &name in of_the_other_task {
            ensure!(!arguments.0.contains_key(name), "{kind} has no parameter '{name}'");
            description.values.remove(name);
        }
        Ok(Self { description, shared, recipe: Arc::new(recipe) })
    }
}

/// A learning rate, which is `default` unless a regressor leaves it to the number of columns.
pub(super) fn read_rate<'a>(
    given: &'a Reader<'a>,
    name: &'a str,
    default: Auto<f64>,
    most: f64,
) -> Result<Auto<f64>> {
    match default {
        Auto::Auto => given.or(name, "auto").number_or_auto(1e-12, most),
        Auto::Fixed(rate) => given.or(name, rate).number(1e-12, most).map(Auto::Fixed),
    }
}

pub(super) fn read_bins<'a>(given: &'a Reader<'a>) -> Result<usize> {
    Ok(given.or("bins", 32).whole(2, 1 << 16)? as usize)
}

const MAX_CROSSES: usize = 100_000;

/// Lists of columns to cross, as `named` holds them; or else the one word that the setting takes.
pub(super) fn read_crosses<T: Clone + Serialize>(
    given: &NamedArgument,
    item: &str,
    word: T,
    named: fn(Vec<Vec<Name>>) -> T,
) -> Result<T> {
    if let Argument::Text(_) = *given.value {
        return given
            .part(&format!("{}, unless it is a list of lists,", given.name), &given.value)
            .choice(&[word]);
    }
    let crosses = given.each(item, |cross| cross.names())?;
    ensure!(
        crosses.iter().all(|cross| cross.len() >= 2),
        "{} must be lists of two or more columns, as [['a', 'b']], not {}",
        given.name,
        given.value
    );
    Ok(named(crosses))
}

pub(super) fn check_count(crosses: usize) -> Result<()> {
    ensure!(
        crosses <= MAX_CROSSES,
        "that is {} crosses, whose weights would need {} MiB of memory for every row with new \
         values; the most is {}, so name fewer, or use FM",
        counted(crosses),
        counted((crosses * 8).div_ceil(1 << 20)),
        counted(MAX_CROSSES)
    );
    Ok(())
}

/// The places among the features of each cross's columns.
pub(super) fn named_crosses(named: &[Vec<Name>], header: &Header) -> Result<Vec<Vec<usize>>> {
    check_count(named.len())?;
    let places: HashMap<&String, usize> = header.features.iter().zip(0..).collect();
    let place = |name: &Name| {
        let name = header.resolve(name)?;
        let no_feature = || invalid!("column '{name}' is the label or the weight, so it cannot be crossed");
        places.get(&name).copied().ok_or_else(no_feature)
    };
    let mut crosses: Vec<Vec<usize>> =
        named.iter().map(|cross| cross.iter().map(place).collect()).collect::<Result<_>>()?;
    let mut seen = HashSet::new();
    crosses.retain(|cross| seen.insert(cross.clone()));
    Ok(crosses)
}
