//! Labels and weights.

use std::ops::Range;

use arrow_array::{Array, ArrayRef, StringArray};
use rayon::prelude::*;

use super::key::MISSING;
use super::{Column, Key, TASK_ROWS, Table, Vocabulary, arrays, first_rows};
use crate::archive::{Archive, Parts};
use crate::error::{Error, Result, ensure, invalid};
use crate::runtime::{Job, in_order, spans};

/// Products and sums of such weights stay finite as 32-bit floats.
const MAX_WEIGHT: f64 = 1e12;
/// The rows in which the classes are looked for first. With fewer, all rows would be read more often.
const FIRST_ROWS: usize = 4096;
const BINARY_ONLY: &str = "Only binary classification is supported";
/// Pairs of classes that one of them gives away. They are cast to the type of the labels.
const USUAL_CLASSES: [[&str; 2]; 11] = [
    ["no", "yes"],
    ["No", "Yes"],
    ["NO", "YES"],
    ["n", "y"],
    ["N", "Y"],
    ["0", "1"],
    ["-1", "1"],
    ["-1", "+1"],
    ["false", "true"],
    ["False", "True"],
    ["FALSE", "TRUE"],
];

/// Some rows as they were given: the columns that a model reads, with any labels, weights and exposures.
#[derive(Clone)]
pub struct Batch {
    pub table: Table,
    pub labels: Option<Column>,
    pub weights: Option<Column>,
    pub exposures: Option<Column>,
}

impl Batch {
    pub fn labels(&self) -> Result<&Column> {
        let labels = self.labels.as_ref().filter(|labels| labels.rows() == self.table.rows);
        labels.ok_or_else(|| invalid!("expected a label for each row"))
    }

    pub fn select_named(&self, names: &[String]) -> Result<Self> {
        Ok(Self { table: self.table.select_named(names)?, ..self.clone() })
    }

    /// The rows at some places, in any order.
    pub fn take(&self, rows: &[u32]) -> Result<Self> {
        let take = |column: &Column| column.take(rows).map(|cells| Column::of(&column.name, cells));
        Ok(Self {
            table: self.table.take(rows)?,
            labels: self.labels.as_ref().map(take).transpose()?,
            weights: self.weights.as_ref().map(take).transpose()?,
            exposures: self.exposures.as_ref().map(take).transpose()?,
        })
    }

    /// Each row's weight, or nothing if all are 1.
    pub fn weights(&self) -> Result<Vec<f64>> {
        let Some(weights) = &self.weights else { return Ok(Vec::new()) };
        ensure!(weights.rows() == self.table.rows, "expected a weight for each row");
        weights.numbers_within("weight", 0.0, MAX_WEIGHT)
    }
}

/// Some rows with their labels, weights and exposures as numbers. The last two are empty where all are 1.
#[derive(Clone)]
pub struct Labelled<T> {
    pub table: Table,
    pub labels: Vec<T>,
    pub weights: Vec<T>,
    pub exposures: Vec<T>,
}

impl<T: Copy> Labelled<T> {
    /// Other rows, whose numbers `pick` takes from those of these.
    pub fn with_rows(&self, table: Table, pick: impl Fn(&[T]) -> Vec<T>) -> Self {
        Self {
            table,
            labels: pick(&self.labels),
            weights: pick(&self.weights),
            exposures: pick(&self.exposures),
        }
    }

    /// The rows at some places, in that order.
    pub fn take(&self, rows: &[u32]) -> Result<Self> {
        let pick = |all: &[T]| rows.iter().filter_map(|&row| all.get(row as usize).copied()).collect();
        Ok(self.with_rows(self.table.take(rows)?, pick))
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        let part = |all: &[T]| all.get(rows.clone()).unwrap_or_default().to_vec();
        self.with_rows(self.table.slice(rows.clone()), part)
    }
}

impl Column {
    pub fn numbers_within(&self, role: &str, low: f64, high: f64) -> Result<Vec<f64>> {
        let numbers = self.numbers(0..self.rows())?;
        let Some(row) = numbers.iter().position(|number| !(low..=high).contains(number)) else {
            return Ok(numbers);
        };
        let found =
            if numbers[row].is_nan() { "missing (NaN)".to_owned() } else { format!("{:?}", numbers[row]) };
        let limits = format!("from {low:?} to {high:e}");
        Err(self.refuse(row, format!("the {role} is {found}, and must be {limits}; correct or drop the row")))
    }
}

/// Two labels, sorted; the second is the positive one.
#[derive(Clone)]
pub struct Classes {
    values: ArrayRef,
    keys: [Key; 2],
}

/// Text such as "True" and "false", or "+1" and "-1", sorts as the number that it stands for.
fn sorted_by_meaning(pair: ArrayRef) -> Result<ArrayRef> {
    match Column::of("classes", pair.clone()).numbers(0..pair.len()).as_deref() {
        Ok([first, second]) if first > second || (first.is_nan() && !second.is_nan()) => {
            arrays::take(&pair, &[1, 0])
        }
        Ok(_) => Ok(pair),
        Err(_) => Ok(arrow_ord::sort::sort(&pair, None)?),
    }
}

/// Both classes, where the only one seen is of a usual pair.
fn completed(name: &str, only: &ArrayRef) -> Result<ArrayRef> {
    let (kind, label) = (only.data_type(), arrays::shown(only, 0));
    let is_countable = kind.is_numeric() || kind.is_string() || kind == &arrow_schema::DataType::Boolean;
    let usual =
        USUAL_CLASSES.iter().filter_map(|pair| arrays::cast(&StringArray::from(pair.to_vec()), kind).ok());
    let mut usual =
        usual.filter(|pair| is_countable && (0..2).any(|class| arrays::shown(pair, class) == label));
    let cure = "fit needs both, and partial_fit takes classes=";
    usual.next().ok_or_else(|| invalid!("column '{name}' has only one class, {label}; {cure}"))
}

/// The row at which each label first occurs, among the first `rows`. Missing is no label.
fn first_of_each(labels: &Column, rows: usize, job: &Job) -> Result<Vec<u32>> {
    let mut vocabulary = Vocabulary::default();
    let firsts = first_rows(&vocabulary.intern(labels, 0..rows, job)?, 0);
    let labelled = firsts.into_iter().zip(vocabulary.keys()).filter(|(_, key)| **key != MISSING);
    Ok(labelled.map(|(row, _)| row).collect())
}

impl Classes {
    fn new(values: ArrayRef) -> Result<Self> {
        match arrays::keys(&values)?[..] {
            [negative, positive] if negative != positive && ![negative, positive].contains(&MISSING) => {
                Ok(Self { values, keys: [negative, positive] })
            }
            _ => Err(invalid!("classes must be two different labels, not {}", arrays::listed(&values, 12))),
        }
    }

    pub fn given(classes: &Column) -> Result<Self> {
        ensure!(classes.rows() <= 2, "{BINARY_ONLY}, and classes has {} labels", classes.rows());
        Self::new(sorted_by_meaning(classes.take(&Vec::from_iter(0..classes.rows() as u32))?)?)
    }

    /// For labels that came as an array, as scikit-learn passes them. Its metrics sort them as text, and would
    /// silently score the wrong class.
    pub fn check_text_order(&self) -> Result<()> {
        let is_reversed = self.values.data_type().is_string()
            && arrow_ord::sort::sort(&self.values, None)?.to_data() != self.values.to_data();
        ensure!(
            !is_reversed,
            "the labels {} are text, which sorts the other way than what it spells, so tools disagree on which is \
             positive; pass y as numbers, or as the name of its column",
            arrays::listed(&self.values, 2)
        );
        Ok(())
    }

    /// The classes of a first batch. `textual` says that numbers among them were text in a file.
    pub fn found_in(labels: &Column, textual: bool, job: &Job) -> Result<Self> {
        if labels.data_type.is_floating()
            && let Some(row) = labels.numbers(0..labels.rows())?.iter().position(|label| label.is_infinite())
        {
            return Err(labels.refuse(row, "the label is infinity"));
        }
        // Nearly always the first rows hold both, and later rows are checked as they are encoded.
        let mut rows = first_of_each(labels, labels.rows().min(FIRST_ROWS), job)?;
        if rows.len() < 2 {
            rows = first_of_each(labels, labels.rows(), job)?;
        }
        let found = labels.take(&rows)?;
        let found = if textual { arrays::typed(found) } else { found };
        match rows.len() {
            0 => Err(labels
                .refuse(0, "the label is missing (NaN or null), as in every row; name the label's column")),
            1 => Self::new(completed(&labels.name, &found)?),
            2 => Self::new(sorted_by_meaning(found)?),
            _ => {
                let numbers = Column::of("", found.clone()).numbers(0..found.len()).unwrap_or_default();
                let is_real =
                    found.data_type().is_floating() && numbers.iter().any(|label| label.fract() != 0.0);
                let problem = format!(
                    "{} is a third class. {BINARY_ONLY}, and the labels are {}{}",
                    arrays::shown(&found, 2),
                    if is_real { "continuous: " } else { "" },
                    arrays::listed(&found, 5)
                );
                Err(labels.refuse(rows[2] as usize, problem))
            }
        }
    }

    pub fn count(&self) -> usize {
        self.keys.len()
    }

    pub fn values(&self) -> &ArrayRef {
        &self.values
    }

    /// 0 or 1 for each row; NaN where the label is missing, if that is allowed.
    pub fn encode(&self, labels: &Column, missing_allowed: bool) -> Result<Vec<f32>> {
        let mut encoded = vec![0.0; labels.rows()];
        let [negative, positive] = self.keys;
        let is_label =
            |&key: &Key| (key == negative) | (key == positive) | (missing_allowed & (key == MISSING));
        let fill = |(out, rows): (&mut [f32], Range<usize>)| {
            let keys = labels.keys(rows.clone())?;
            if !keys.iter().fold(true, |all, key| all & is_label(key)) {
                let place = keys.iter().position(|key| !is_label(key)).unwrap_or(0);
                return Err(self.refuse(labels, rows.start + place, keys[place]));
            }
            for (label, &key) in out.iter_mut().zip(&keys) {
                *label = if key == MISSING { f32::NAN } else { f32::from(key == positive) };
            }
            Ok(())
        };
        in_order(encoded.par_chunks_mut(TASK_ROWS).zip(spans(0..labels.rows(), TASK_ROWS)).map(fill))?;
        Ok(encoded)
    }

    fn refuse(&self, labels: &Column, row: usize, key: Key) -> Error {
        if key == MISSING {
            return labels.refuse(row, "the label is missing (NaN or null); drop such rows");
        }
        let found = labels.take(&[row as u32]).map(|found| arrays::shown(&found, 0)).unwrap_or_default();
        let problem = format!("{found} is a third class, beside {}", arrays::listed(&self.values, 2));
        labels.refuse(row, format!("{problem}. {BINARY_ONLY}; write the labels as in training"))
    }

    /// Refuses other labels than these, in whatever order.
    pub fn check_labels(&self, given: &Self) -> Result<()> {
        if given.keys == [self.keys[1], self.keys[0]] { Ok(()) } else { self.check_same(given) }
    }

    pub fn check_same(&self, other: &Self) -> Result<()> {
        let listed = |classes: &Self| arrays::listed(&classes.values, 2);
        ensure!(self.keys == other.keys, "the classes [{}] differ from [{}]", listed(other), listed(self));
        Ok(())
    }

    pub fn save(&self, parts: &mut Parts) -> Result<()> {
        arrays::save(parts, "classes", &self.values)
    }

    pub fn load(archive: &Archive) -> Result<Self> {
        Self::new(arrays::load(archive, "classes")?)
    }
}
