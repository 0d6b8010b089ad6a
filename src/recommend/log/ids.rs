//! The users or the items of a model.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, new_empty_array};
use arrow_schema::DataType;

use super::side_features::SideFeatures;
use crate::archive::{Archive, Parts};
use crate::data::{Column, Key, Pairs, Reindexed, TextRules, UNSEEN, Vocabulary, arrays};
use crate::error::{Error, Result, ensure};
use crate::rank::inverse;
use crate::runtime::{Cached, Job};

#[derive(Clone, Copy)]
pub enum Side {
    Users,
    Items,
}

impl Side {
    pub fn pick<T>(self, for_users: T, for_items: T) -> T {
        match self {
            Self::Users => for_users,
            Self::Items => for_items,
        }
    }

    /// The two sides take different seeds, since a user and an item may have the same id.
    pub fn seed(self, seed: u64) -> u64 {
        self.pick(seed, seed ^ (1 << 63))
    }
}

/// The position that each user and item of one log has in another; [`UNSEEN`] for none.
pub struct Renumbering {
    pub users: Vec<u32>,
    pub items: Vec<u32>,
}

impl Renumbering {
    pub fn of<'a>(&'a self, pairs: &'a Pairs) -> Reindexed<'a> {
        Reindexed { pairs, rows: &self.users, columns: &self.items }
    }
}

/// Distinct ids. A user or an item is known inside by its position among them. They are sorted, but for any that
/// came with fresh events, which follow the rest. To clone them copies no id.
#[derive(Clone)]
pub struct Ids {
    /// With no dictionary and no views.
    pub values: ArrayRef,
    /// The type that they came in, and are given back in.
    pub given_type: DataType,
    pub features: Option<SideFeatures>,
    /// How many are sorted. The `index` has those, and `later` the others.
    sorted: usize,
    index: Arc<Cached<Vocabulary>>,
    later: Arc<Vocabulary>,
    keys: Arc<Cached<Vec<Key>>>,
}

/// Two sets of ids together, and where each went.
pub(super) struct IdUnion {
    pub ids: Ids,
    pub old: Vec<u32>,
    pub new: Vec<u32>,
}

impl Ids {
    pub(super) fn of_sorted(values: ArrayRef, given_type: DataType) -> Self {
        let (index, later, keys) = Default::default();
        Self { sorted: values.len(), values, given_type, features: None, index, later, keys }
    }

    pub(super) fn none() -> Self {
        Self::of_sorted(new_empty_array(&DataType::Int64), DataType::Int64)
    }

    /// The ids of distinct values, and where each value went.
    pub(super) fn sorting(values: ArrayRef, given_type: DataType) -> Result<(Self, Vec<u32>)> {
        let order = arrays::ascending_order(&values)?;
        Ok((Self::of_sorted(arrays::take(&values, &order)?, given_type), inverse(&order)))
    }

    pub fn count(&self) -> usize {
        self.values.len()
    }

    /// All the positions, by ascending id.
    pub fn order(&self) -> Result<Vec<u32>> {
        match self.sorted == self.count() {
            true => Ok((0..self.count() as u32).collect()),
            false => arrays::ascending_order(&self.values),
        }
    }

    pub fn column(&self) -> Column {
        Column::of("id", self.values.clone())
    }

    /// The values at the positions that `keeps` picks.
    pub fn filter(&self, keeps: impl Fn(u32) -> bool) -> Result<ArrayRef> {
        arrays::take(&self.values, &Vec::from_iter((0..self.count() as u32).filter(|&id| keeps(id))))
    }

    /// Those that `keeps` picks, and the position of each among them. Nothing is left of the others' features.
    pub(super) fn subset(&self, keeps: impl Fn(u32) -> bool) -> Result<(Self, Vec<u32>)> {
        let kept = Vec::from_iter((0..self.count() as u32).filter(|&id| keeps(id)));
        let mut positions = vec![UNSEEN; self.count()];
        (0..).zip(&kept).for_each(|(position, &id)| positions[id as usize] = position);
        let mut ids = Self::of_sorted(arrays::take(&self.values, &kept)?, self.given_type.clone());
        ids.features = self.features.as_ref().map(|features| features.subset(&kept));
        Ok((ids, positions))
    }

    pub fn keys(&self) -> Result<&[Key]> {
        self.keys.get(|| arrays::keys(&self.values)).map(Vec::as_slice)
    }

    /// The position of each value, or [`UNSEEN`].
    pub fn find(&self, column: &Column, job: &Job) -> Result<Vec<u32>> {
        let index = self.index.get(|| {
            let under = |rules| {
                let mut index = Vocabulary::under(rules);
                index.intern(&self.column(), 0..self.sorted, job).map(|_| index)
            };
            // A model of an older format may hold two spellings of what is now one id.
            for rules in [TextRules::Current, TextRules::SecondFormat] {
                let index = under(rules)?;
                if index.keys().len() == self.sorted {
                    return Ok(index);
                }
            }
            under(TextRules::FirstFormat)
        })?;
        let mut found = index.find_all(column, job)?;
        if self.sorted < self.count() && found.contains(&UNSEEN) {
            let later = found.iter_mut().zip(self.later.find_all(column, job)?);
            for (position, later) in
                later.filter(|(position, later)| **position == UNSEEN && *later != UNSEEN)
            {
                *position = self.sorted as u32 + later;
            }
        }
        Ok(found)
    }

    /// The position of each value, all of which must be here. `what` is "users" or "items".
    pub fn find_all(&self, what: &str, column: &Column, job: &Job) -> Result<Vec<u32>> {
        const MOST_LISTED: usize = 5;
        let found = self.find(column, job)?;
        let unknown = (0..found.len() as u32).filter(|&row| found[row as usize] == UNSEEN);
        let unknown = Vec::from_iter(unknown.take(MOST_LISTED + 1));
        ensure!(
            unknown.is_empty(),
            "the {what} {} were not in training; {what}_ lists those that were",
            arrays::listed(&column.take(&unknown)?, MOST_LISTED)
        );
        Ok(found)
    }

    /// The sorted positions of those of the values that are here.
    pub fn known(&self, column: &Column, job: &Job) -> Result<Vec<u32>> {
        let mut found = self.find(column, job)?;
        found.retain(|&position| position != UNSEEN);
        found.sort_unstable();
        found.dedup();
        Ok(found)
    }

    /// These values and then `new`, in this type if it holds them exactly, and else in a wider one; and the type
    /// to give them back in.
    fn followed_by(&self, new: &ArrayRef) -> Result<(ArrayRef, DataType)> {
        if new.is_empty() {
            return Ok((self.values.clone(), self.given_type.clone()));
        }
        let ours = self.values.data_type();
        let are_integers = ours.is_signed_integer() && new.data_type().is_signed_integer();
        let wider = if are_integers { DataType::Int64 } else { DataType::LargeUtf8 };
        let exactly = |values: &ArrayRef, kind: &DataType| {
            if values.data_type() == kind {
                return Some(values.clone());
            }
            let cast = arrays::cast(values, kind).ok()?;
            (arrays::keys(&cast).ok()? == arrays::keys(values).ok()?).then_some(cast)
        };
        let joined = |kind| arrays::concat(&[exactly(&self.values, kind)?, exactly(new, kind)?]).ok();
        let widened = || Some((joined(&wider)?, wider.clone()));
        joined(ours).map(|all| (all, self.given_type.clone())).or_else(widened).ok_or_else(|| {
            let theirs = new.data_type();
            Error::Unsupported(format!(
                "the new ids are {theirs}, and the model's are {ours}; cast them alike"
            ))
        })
    }

    /// With some `new` ones after these, which keep their positions.
    pub(super) fn appended(&self, new: &ArrayRef, job: &Job) -> Result<Self> {
        if new.is_empty() {
            return Ok(self.clone());
        }
        let (values, given_type) = self.followed_by(new)?;
        let mut later = (*self.later).clone();
        later.intern(&Column::of("id", values.clone()), self.count()..values.len(), job)?;
        Ok(Self { values, given_type, later: Arc::new(later), keys: Arc::default(), ..self.clone() })
    }

    /// Likewise with those that it lacks of some positions in `other`, in their order; and where `other`'s are.
    pub(super) fn including(
        &self,
        other: &Self,
        some: impl Iterator<Item = u32>,
        job: &Job,
    ) -> Result<(Self, Vec<u32>)> {
        let mut positions = self.find(&other.column(), job)?;
        let mut new = Vec::new();
        for id in some {
            if positions[id as usize] == UNSEEN {
                positions[id as usize] = (self.count() + new.len()) as u32;
                new.push(id);
            }
        }
        Ok((self.appended(&arrays::take(&other.values, &new)?, job)?, positions))
    }

    pub(super) fn union(&self, other: &Self, job: &Job) -> Result<IdUnion> {
        let found = self.find(&other.column(), job)?;
        let unseen = other.filter(|id| found[id as usize] == UNSEEN)?;
        let (all, given_type) = self.followed_by(&unseen)?;
        let (mut ids, mut old) = Self::sorting(all, given_type)?;
        old.truncate(self.count());
        let new = ids.find(&other.column(), job)?;
        let ours = self.features.iter().map(|features| features.renumbered(&old, ids.count()));
        let theirs = other.features.iter().map(|features| features.renumbered(&new, ids.count()));
        ids.features = ours.chain(theirs).reduce(|ours, theirs| ours.updated(&theirs));
        Ok(IdUnion { ids, old, new })
    }

    /// `side` is "user" or "item".
    pub(super) fn save<'a>(&'a self, parts: &mut Parts<'a>, side: &str) -> Result<()> {
        self.features
            .iter()
            .for_each(|features| parts.nest(&format!("{side}_features"), features.to_parts()));
        arrays::save_type(parts, &format!("{side}s.given_type"), &self.given_type);
        arrays::save(parts, &format!("{side}s"), &self.values)
    }

    pub(super) fn load(archive: &Archive, side: &str) -> Result<Self> {
        let given_type = arrays::load_type(archive, &format!("{side}s.given_type"))?;
        let mut ids = Self::of_sorted(arrays::load(archive, &format!("{side}s"))?, given_type);
        let features = format!("{side}_features");
        if archive.has(&features) {
            ids.features = Some(SideFeatures::load(&archive.member(&features)?, ids.count())?);
        }
        Ok(ids)
    }
}
