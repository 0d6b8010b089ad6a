//! The classes of a label.
//!
//! A class has a *place* among the sorted classes, which callers see, and a *code*, which a model learns. Codes
//! are given in the order of arrival, so a later class changes none. Those of a first batch come sorted.

use std::collections::HashSet;
use std::hint::select_unpredictable;
use std::ops::Range;

use arrow_array::{Array, ArrayRef, StringArray, UInt32Array};
use rayon::prelude::*;

use super::key::MISSING;
use super::{Column, Key, TASK_ROWS, arrays};
use crate::archive::{Archive, Parts};
use crate::error::{Error, Result, ensure, invalid};
use crate::runtime::{Job, in_order, spans};
use crate::simd::vectorised;

/// A model's time and memory grow with its classes, and so many labels are more often ids or amounts.
pub const MAX_CLASSES: usize = 256;
/// The rows in which classes are looked for first. All others then need only be compared with those.
const FIRST_ROWS: usize = 4096;
/// The classes that a message lists.
const SHOWN: usize = 12;
const USE_A_REGRESSOR: &str =
    "for numbers use a regressor, such as BoostedEffectsRegressor or EffectsRegressor";
/// scikit-learn's checks look for these words.
const BINARY_ONLY: &str = "Only binary classification is supported by this model";
const MORE_CLASSES: &str = "Effects and BoostedEffects take more classes";
const TWO_IN_ENCODER: &str =
    "this encoder takes two classes, and TargetEncoder more; for the mean of numbers, pass target=\"real\"";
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

/// How many classes a model takes.
#[derive(Clone, Copy, PartialEq)]
pub enum ClassLimit {
    Two,
    /// The same, for an encoder, whose refusal has other cures.
    TwoInEncoder,
    Many,
}

impl ClassLimit {
    fn most(self) -> usize {
        if self == Self::Many { MAX_CLASSES } else { 2 }
    }

    fn explanation(self) -> String {
        match self {
            Self::Two => format!("{MORE_CLASSES}, and {USE_A_REGRESSOR}. {BINARY_ONLY}"),
            Self::TwoInEncoder => TWO_IN_ENCODER.to_owned(),
            Self::Many => {
                format!("the most is {MAX_CLASSES}, so merge the rarest classes, or {USE_A_REGRESSOR}")
            }
        }
    }

    /// Refuses a list of too many classes.
    pub fn check(self, classes: usize) -> Result<()> {
        ensure!(classes <= self.most(), "classes has {classes} labels; {}", self.explanation());
        Ok(())
    }
}

/// From two to [`MAX_CLASSES`] labels. Of two, the second is the positive one, and codes are places.
#[derive(Clone)]
pub struct Classes {
    /// These are by place.
    values: ArrayRef,
    keys: Vec<Key>,
    codes: Vec<u32>,
    /// By code.
    places: Vec<u32>,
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

/// Only two classes have a positive one. More sort as NumPy sorts them.
fn sorted(values: ArrayRef) -> Result<ArrayRef> {
    if values.len() > 2 { Ok(arrow_ord::sort::sort(&values, None)?) } else { sorted_by_meaning(values) }
}

/// Both classes, where the only one seen is of a usual pair.
fn completed(name: &str, only: &ArrayRef) -> Result<ArrayRef> {
    let (kind, label) = (only.data_type(), arrays::shown(only, 0));
    let is_countable = kind.is_numeric() || kind.is_string() || kind == &arrow_schema::DataType::Boolean;
    let usual =
        USUAL_CLASSES.iter().filter_map(|pair| arrays::cast(&StringArray::from(pair.to_vec()), kind).ok());
    let mut usual =
        usual.filter(|pair| is_countable && (0..2).any(|class| arrays::shown(pair, class) == label));
    let cure = "fit needs two or more, and partial_fit takes classes=";
    usual.next().ok_or_else(|| invalid!("column '{name}' has only one class, {label}; {cure}"))
}

/// Writes where each key is among the `known`, or NaN. It has no branch, since labels cannot be foreseen.
fn find_each(keys: &[Key], known: &[Key], found: &mut [f32]) {
    found.fill(f32::NAN);
    vectorised!(_ => for (place, &class) in known.iter().enumerate() {
        for (found, &key) in found.iter_mut().zip(keys) {
            *found = select_unpredictable(key == class, place as f32, *found);
        }
    });
}

/// Those that [`find_each`] did not find.
fn not_found(found: &[f32]) -> impl Iterator<Item = usize> {
    let are_any = found.iter().fold(false, |any, place| any | place.is_nan());
    (0..if are_any { found.len() } else { 0 }).filter(|&row| found[row].is_nan())
}

/// The first row of each key, until there are too many.
fn first_of_each(rows: impl Iterator<Item = (u32, Key)>) -> Vec<(u32, Key)> {
    let mut seen = HashSet::from([MISSING]);
    rows.filter(|(_, key)| seen.insert(*key)).take(MAX_CLASSES + 1).collect()
}

/// The row at which each label that is not `known` first occurs. Missing is no label.
fn first_rows_of_new(labels: &Column, known: &[Key]) -> Result<Vec<u32>> {
    if labels.data_type.is_floating()
        && let Some(row) = labels.numbers(0..labels.rows())?.iter().position(|label| label.is_infinite())
    {
        return Err(labels.refuse(row, "the label is infinity"));
    }
    let mut known = known.to_vec();
    let mut firsts = Vec::new();
    let head = labels.rows().min(FIRST_ROWS);
    for part in [0..head, head..labels.rows()] {
        let of_span = |rows: Range<usize>| {
            let keys = labels.keys(rows.clone())?;
            let mut found = vec![0.0; keys.len()];
            find_each(&keys, &known, &mut found);
            Ok(first_of_each(not_found(&found).map(|row| ((rows.start + row) as u32, keys[row]))))
        };
        let found = in_order(spans(part, TASK_ROWS).into_par_iter().map(of_span))?;
        for (row, key) in first_of_each(found.into_iter().flatten()) {
            firsts.push(row);
            known.push(key);
        }
    }
    Ok(firsts)
}

/// Refuses labels that can be no classes. `all` are in the order of arrival, and end with those of `new_rows`.
fn check_arrivals(labels: &Column, all: &ArrayRef, new_rows: &[u32], limit: ClassLimit) -> Result<()> {
    let known = all.len() - new_rows.len();
    let refuse =
        |code: usize, problem: String| labels.refuse(new_rows[code.saturating_sub(known)] as usize, problem);
    let is_floating = all.data_type().is_floating();
    let numbers = if is_floating { Column::of("", all.clone()).numbers(0..all.len())? } else { Vec::new() };
    let listed = arrays::listed(all, 5);
    if let Some(code) = numbers.iter().position(|number| number.fract() != 0.0).filter(|_| all.len() > 2) {
        let cure = format!("{USE_A_REGRESSOR}, or write the classes as whole numbers or text");
        return Err(refuse(code, format!("the labels are continuous, and no classes: {listed}; {cure}")));
    }
    if all.len() > limit.most() {
        let label = arrays::shown(all, limit.most());
        let which = if limit.most() == 2 { "a third class" } else { "one class too many" };
        let problem = format!("{label} is {which} among {listed}; {}", limit.explanation());
        return Err(refuse(limit.most(), problem));
    }
    Ok(())
}

impl Classes {
    /// Whether they are two, of which the second surely is the wanted one. Of "click" and "skip" it only sorts second.
    pub fn are_no_and_yes(&self) -> bool {
        let are_numbers = || Column::of("classes", self.values.clone()).numbers(0..2).is_ok();
        let is_usual = |pair: &[&str; 2]| {
            (0..2).all(|class| {
                arrays::shown(&self.values, class) == arrays::shown(&StringArray::from(pair.to_vec()), class)
            })
        };
        self.count() == 2
            && (!self.values.data_type().is_string() || USUAL_CLASSES.iter().any(is_usual) || are_numbers())
    }

    /// From the labels in the order of their codes.
    fn new(by_code: ArrayRef) -> Result<Self> {
        let order = match by_code.len() {
            count @ 0..=2 => UInt32Array::from_iter_values(0..count as u32),
            _ => arrow_ord::sort::sort_to_indices(&by_code, None, None)?,
        };
        let codes = order.values().to_vec();
        let values = arrays::take(&by_code, &codes)?;
        let keys = arrays::keys(&values)?;
        ClassLimit::Many.check(keys.len())?;
        ensure!(
            keys.len() >= 2 && first_of_each((0..).zip(keys.clone())).len() == keys.len(),
            "classes must be two or more different labels, not {}",
            arrays::listed(&values, SHOWN)
        );
        let mut places = Vec::from_iter(0..codes.len() as u32);
        places.sort_by_key(|&place| codes[place as usize]);
        Ok(Self { values, keys, codes, places })
    }

    pub fn given(classes: &Column) -> Result<Self> {
        Self::new(sorted(classes.take(&Vec::from_iter(0..classes.rows() as u32))?)?)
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
            self.listed()
        );
        Ok(())
    }

    /// The classes of a first batch. `textual` says that numbers among them were text in a file.
    pub fn found_in(labels: &Column, textual: bool, job: &Job) -> Result<Self> {
        job.check()?;
        Self::found_within(ClassLimit::Many, labels, textual)
    }

    /// The same, for a model that may take only two.
    pub fn found_within(limit: ClassLimit, labels: &Column, textual: bool) -> Result<Self> {
        let rows = first_rows_of_new(labels, &[])?;
        let found = labels.take(&rows)?;
        let found = if textual { arrays::typed(found) } else { found };
        check_arrivals(labels, &found, &rows, limit)?;
        match rows.len() {
            0 => Err(labels
                .refuse(0, "the label is missing (NaN or null), as in every row; name the label's column")),
            1 => Self::new(completed(&labels.name, &found)?),
            _ => Self::new(sorted(found)?),
        }
    }

    /// These and the new ones of a later batch, or None if it has none.
    pub fn with_new(&self, limit: ClassLimit, labels: &Column) -> Result<Option<Self>> {
        let rows = first_rows_of_new(labels, &self.keys)?;
        let Some(&first) = rows.first() else { return Ok(None) };
        let (known, new) = (self.by_code()?, labels.take(&rows)?);
        // A file's numbers come as text.
        let new = match known.data_type() {
            kind if kind.is_string() && new.data_type().is_numeric() => arrays::cast(&new, kind)?,
            kind if kind.is_numeric() => arrays::typed(new),
            _ => new,
        };
        let all = arrays::joined(&[known, new]).map_err(|_| self.refuse(labels, first as usize))?;
        check_arrivals(labels, &all, &rows, limit)?;
        Self::new(all).map(Some)
    }

    pub fn count(&self) -> usize {
        self.keys.len()
    }

    /// The labels, sorted.
    pub fn values(&self) -> &ArrayRef {
        &self.values
    }

    pub fn as_column(&self) -> Column {
        Column::of("classes", self.values.clone())
    }

    fn by_code(&self) -> Result<ArrayRef> {
        arrays::take(&self.values, &self.places)
    }

    /// The labels, for a message.
    pub fn listed(&self) -> String {
        arrays::listed(&self.values, SHOWN)
    }

    /// The label of a code, for a message.
    pub fn shown(&self, code: usize) -> String {
        arrays::shown(&self.values, self.places[code] as usize)
    }

    pub fn code_of(&self, key: Key) -> Option<usize> {
        self.keys.iter().position(|&known| known == key).map(|place| self.codes[place] as usize)
    }

    /// Each row's code; NaN where the label is missing, if that is allowed.
    pub fn encode(&self, labels: &Column, missing_allowed: bool) -> Result<Vec<f32>> {
        let by_code = Vec::from_iter(self.places.iter().map(|&place| self.keys[place as usize]));
        self.find_all(labels, &by_code, missing_allowed)
    }

    /// Each row's place among the sorted classes.
    pub fn places_of(&self, labels: &Column) -> Result<Vec<f32>> {
        self.find_all(labels, &self.keys, false)
    }

    fn find_all(&self, labels: &Column, known: &[Key], missing_allowed: bool) -> Result<Vec<f32>> {
        let mut all = vec![0.0; labels.rows()];
        let fill = |(found, rows): (&mut [f32], Range<usize>)| {
            let keys = labels.keys(rows.clone())?;
            find_each(&keys, known, found);
            let refused = not_found(found).find(|&row| !missing_allowed || keys[row] != MISSING);
            refused.map_or(Ok(()), |row| Err(self.refuse(labels, rows.start + row)))
        };
        in_order(all.par_chunks_mut(TASK_ROWS).zip(spans(0..labels.rows(), TASK_ROWS)).map(fill))?;
        Ok(all)
    }

    /// For a row whose label is none of these.
    fn refuse(&self, labels: &Column, row: usize) -> Error {
        if labels.keys(row..row + 1).is_ok_and(|keys| keys == [MISSING]) {
            return labels.refuse(row, "the label is missing (NaN or null); drop such rows");
        }
        let found = labels.take(&[row as u32]).map(|found| arrays::shown(&found, 0)).unwrap_or_default();
        let which = if self.count() == 2 { "a third class" } else { "an unknown class" };
        let cure = "write the labels as in training, or drop the row";
        labels
            .refuse(row, format!("{found} is {which}, beside {} of the training rows; {cure}", self.listed()))
    }

    /// Puts numbers that come by code, `width` for each class of each row, in the order of the sorted classes.
    pub fn arrange<T: Copy>(&self, numbers: &mut [T], width: usize) {
        if self.codes.is_sorted() {
            return;
        }
        let mut by_code = Vec::new();
        for row in numbers.chunks_exact_mut(self.count() * width) {
            row.clone_into(&mut by_code);
            for (own, &code) in row.chunks_exact_mut(width).zip(&self.codes) {
                own.copy_from_slice(&by_code[code as usize * width..][..width]);
            }
        }
    }

    /// Refuses a later list of classes that has other labels than these.
    pub fn check_labels(&self, given: &Self) -> Result<()> {
        ensure!(
            given.keys.iter().all(|key| self.keys.contains(key)),
            "the classes [{}] differ from [{}]; pass classes= only with the first rows",
            given.listed(),
            self.listed()
        );
        Ok(())
    }

    pub fn check_same(&self, other: &Self) -> Result<()> {
        ensure!(self.keys == other.keys, "the classes [{}] differ from [{}]", other.listed(), self.listed());
        Ok(())
    }

    pub fn save(&self, parts: &mut Parts) -> Result<()> {
        arrays::save(parts, "classes", &self.by_code()?)
    }

    pub fn load(archive: &Archive) -> Result<Self> {
        Self::new(arrays::load(archive, "classes")?)
    }
}
