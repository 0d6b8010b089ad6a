//! How one column becomes features.

use serde::{Deserialize, Serialize};

use super::aspects::amount_key;
use super::bins::bin_of;
use super::review::Review;
use super::zone::Zone;
use crate::data::key::{MISSING, whole};
use crate::data::{DateFormat, Key};

/// Quantities are capped here, so that their products and squares stay finite.
pub const MAX_QUANTITY: f32 = 1e12;
pub(super) const MAX_SPARSE_FIELDS: usize = 1 << 15;
const INFINITY: &str = "the value is infinity; replace it with a finite number or a null";

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnKind {
    Categorical,
    Numeric,
    /// The ascending upper edge of each bin but the last.
    Binned(Vec<f64>),
    /// One field, in which a number has such a bin, and any value but a fraction has its id.
    IdsAndBins(Vec<f64>),
    /// One field, with the hour and the weekday of a time, and its period of so many nanoseconds.
    Calendar(u64),
    /// One field, with the weekday and the date.
    Dates,
    /// Lists of (index, value) or (field, index, value), as one field.
    Sparse,
    /// Such lists, split into this many fields. Without a field, each index is one.
    Fields(usize),
    /// A number, kept for the learner to bin.
    Amount,
    /// Numbers, both as ids and as amounts.
    Whole,
    /// The hour, the weekday and the date of an instant, and its amount.
    Time,
    /// A column that had no value yet. It has the fields of ids, amounts and times, each missing where it does not apply.
    Open,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct ColumnSpec {
    pub name: String,
    pub kind: ColumnKind,
    /// Subtracted from each number, or from a time's days since 1970, before anything else. Edges are relative to it.
    pub origin: f64,
    /// What a numeric column is then divided by. In a calendar, the nanoseconds that a plain number counts, or 0.
    pub unit: f64,
    pub(super) zone: Zone,
    /// If it held dates or times in `fit`, later rows are read as such however they spell them.
    pub(super) dating: Option<DateFormat>,
    /// The number in the key of each bin, or of a numeric column, once a review has changed any.
    pub(super) bin_numbers: Vec<u32>,
    /// Whether nearly every row had an id of its own.
    pub is_unique: bool,
    /// What later rows may still change.
    pub(super) review: Option<Review>,
}

/// What a number in a map multiplies its key's weight by. At 0, as where it is missing, the item is left out.
pub(super) fn pair_value(number: f64) -> Result<f32, &'static str> {
    match number {
        _ if number.is_nan() => Ok(0.0),
        _ if number.is_infinite() => Err(INFINITY),
        _ => Ok((number as f32).clamp(-MAX_QUANTITY, MAX_QUANTITY)),
    }
}

impl ColumnKind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Categorical => "categorical",
            Self::Numeric => "numeric",
            Self::Binned(_) => "binned",
            Self::IdsAndBins(_) => "ids and bins",
            Self::Calendar(_) | Self::Dates => "calendar",
            Self::Sparse => "sparse",
            Self::Fields(_) => "fields",
            Self::Amount => "quantity",
            Self::Whole => "whole numbers",
            Self::Time => "time",
            Self::Open => "open",
        }
    }

    pub fn fields(&self) -> usize {
        match self {
            Self::Fields(count) => *count,
            Self::Whole => 2,
            Self::Time => 4,
            Self::Open => 5,
            _ => 1,
        }
    }

    /// The edges of its bins, if it has any.
    pub fn edges(&self) -> Option<&[f64]> {
        if let Self::Binned(edges) | Self::IdsAndBins(edges) = self { Some(edges) } else { None }
    }
}

impl ColumnSpec {
    pub(super) fn new(name: &str, kind: ColumnKind) -> Self {
        Self {
            name: name.to_owned(),
            kind,
            origin: 0.0,
            unit: 1.0,
            zone: Zone::default(),
            dating: None,
            bin_numbers: Vec::new(),
            is_unique: false,
            review: None,
        }
    }

    #[inline]
    pub(super) fn number_of_bin(&self, bin: usize) -> u32 {
        *self.bin_numbers.get(bin).unwrap_or(&(bin as u32))
    }

    /// The feature for a number in a numeric or binned column.
    #[inline]
    pub(super) fn quantity(&self, number: f64) -> Result<(Key, f32), &'static str> {
        let distance = number - self.origin;
        match &self.kind {
            _ if number.is_nan() => Ok((MISSING, 1.0)),
            _ if number.is_infinite() => Err(INFINITY),
            ColumnKind::Binned(edges) => Ok((whole(self.number_of_bin(bin_of(edges, distance)).into()), 1.0)),
            ColumnKind::Amount => Ok((amount_key(distance), 1.0)),
            _ => Ok((
                whole(1 + i64::from(self.number_of_bin(0))),
                ((distance / self.unit) as f32).clamp(-MAX_QUANTITY, MAX_QUANTITY),
            )),
        }
    }

    pub(super) fn is_sound(&self) -> bool {
        let has_unit = match self.kind {
            ColumnKind::Calendar(period) => period > 0 && (0.0..=1e9).contains(&self.unit),
            _ => self.unit > 0.0,
        };
        has_unit && self.review.as_ref().is_none_or(|review| review.suits(&self.kind))
    }
}
