//! The users or the items of a model.

use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;

use crate::archive::{Archive, Parts};
use crate::data::{Column, Key, TextRules, UNSEEN, Vocabulary, arrays};
use crate::error::{Error, Result};
use crate::runtime::{Cached, Job};

/// Sorted, distinct ids. A user or an item is known inside by its position among them.
#[derive(Clone)]
pub struct Ids {
    /// With no dictionary and no views.
    pub values: ArrayRef,
    /// The type that they came in, and are given back in.
    pub given_type: DataType,
    index: Cached<Vocabulary>,
    keys: Cached<Vec<Key>>,
}

/// Two sets of ids together, and where each went.
pub(super) struct Union {
    pub ids: Ids,
    pub old: Vec<u32>,
    pub new: Vec<u32>,
}

impl Ids {
    pub(super) fn of_sorted(values: ArrayRef, given_type: DataType) -> Self {
        Self { values, given_type, index: Cached::default(), keys: Cached::default() }
    }

    /// The ids of distinct values, and where each value went.
    pub(super) fn sorting(values: ArrayRef, given_type: DataType) -> Result<(Self, Vec<u32>)> {
        let order =
            arrow_ord::sort::sort_to_indices(&values, None, None).map(|order| order.values().to_vec());
        let order = if values.is_empty() { Vec::new() } else { order? };
        let mut positions = vec![0; order.len()];
        for (position, &row) in (0..).zip(&order) {
            positions[row as usize] = position;
        }
        Ok((Self::of_sorted(arrays::take(&values, &order)?, given_type), positions))
    }

    pub fn count(&self) -> usize {
        self.values.len()
    }

    pub fn column(&self) -> Column {
        Column::of("id", self.values.clone())
    }

    pub fn keys(&self) -> Result<&[Key]> {
        self.keys.get(|| arrays::keys(&self.values)).map(Vec::as_slice)
    }

    /// The position of each value, or [`UNSEEN`].
    pub fn find(&self, column: &Column, job: &Job) -> Result<Vec<u32>> {
        let index = self.index.get(|| {
            let under = |rules| {
                let mut index = Vocabulary::under(rules);
                index.intern(&self.column(), 0..self.count(), job).map(|_| index)
            };
            // A model of an older format may hold two spellings of what is now one id.
            for rules in [TextRules::Current, TextRules::SecondFormat] {
                let index = under(rules)?;
                if index.keys().len() == self.count() {
                    return Ok(index);
                }
            }
            under(TextRules::FirstFormat)
        })?;
        index.find_all(column, job)
    }

    /// The sorted positions of those of the values that are here.
    pub(super) fn known(&self, column: &Column, job: &Job) -> Result<Vec<u32>> {
        let mut found = self.find(column, job)?;
        found.retain(|&position| position != UNSEEN);
        found.sort_unstable();
        found.dedup();
        Ok(found)
    }

    /// These values and then `new`, in this type if it holds them exactly, and else in a wider one.
    fn followed_by(&self, new: &ArrayRef) -> Result<ArrayRef> {
        let ours = self.values.data_type();
        let are_integers = ours.is_signed_integer() && new.data_type().is_signed_integer();
        let wider = if are_integers { DataType::Int64 } else { DataType::LargeUtf8 };
        let wanted = [self.keys()?, &arrays::keys(new)?].concat();
        let joined = |kind: &DataType| {
            let parts = [arrays::cast(&self.values, kind).ok()?, arrays::cast(new, kind).ok()?];
            let all = arrow_select::concat::concat(&[&parts[0], &parts[1]]).ok()?;
            (arrays::keys(&all).ok()? == wanted).then_some(all)
        };
        joined(ours).or_else(|| joined(&wider)).ok_or_else(|| {
            let theirs = new.data_type();
            Error::Unsupported(format!(
                "the new ids are {theirs}, and the model's are {ours}; cast them alike"
            ))
        })
    }

    pub(super) fn union(&self, other: &Self, job: &Job) -> Result<Union> {
        let found = self.find(&other.column(), job)?;
        let unseen =
            Vec::from_iter((0..).zip(&found).filter(|(_, place)| **place == UNSEEN).map(|(row, _)| row));
        let all = if unseen.is_empty() {
            self.values.clone()
        } else {
            self.followed_by(&arrays::take(&other.values, &unseen)?)?
        };
        let is_widened = all.data_type() != self.values.data_type();
        let given_type = if is_widened { all.data_type() } else { &self.given_type }.clone();
        let (ids, mut old) = Self::sorting(all, given_type)?;
        old.truncate(self.count());
        Ok(Union { new: ids.find(&other.column(), job)?, ids, old })
    }

    pub(super) fn save(&self, parts: &mut Parts, name: &str) -> Result<()> {
        arrays::save_type(parts, &format!("{name}.given_type"), &self.given_type);
        arrays::save(parts, name, &self.values)
    }

    pub(super) fn load(archive: &Archive, name: &str) -> Result<Self> {
        Ok(Self::of_sorted(
            arrays::load(archive, name)?,
            arrays::load_type(archive, &format!("{name}.given_type"))?,
        ))
    }
}
