//! How one column becomes features.

use serde::{Deserialize, Serialize};

use crate::data::DateFormat;
use crate::data::time::Zone;
use crate::math::Direction;
use crate::settings::Clock;

/// What a field tells of its column.
#[derive(Clone, Copy, PartialEq)]
pub enum FieldKind {
    Id,
    /// A number that multiplies a weight.
    Linear,
    /// A number, as [`super::amount_of`] reads it.
    Amount,
    /// Likewise, of a column that is also read as ids.
    Magnitude,
    Hour,
    Weekday,
    Date,
    /// A row's distinct words, or pairs of neighbouring words, each of the value 1 / √(their number).
    Words,
    /// Of a label of several words, which it shares with other labels.
    FirstWord,
    LastWord,
    /// The time that orders the rows. Its key holds the bits of a 64-bit float.
    Moment,
}

impl FieldKind {
    /// Whether the field's keys hold numbers, and so must not be hashed.
    pub fn holds_numbers(self) -> bool {
        self.is_amount() || self == Self::Moment
    }

    /// Whether it tells only a part of what its column's id does.
    pub fn is_part(self) -> bool {
        matches!(self, Self::FirstWord | Self::LastWord | Self::Words)
    }

    pub fn is_amount(self) -> bool {
        matches!(self, Self::Amount | Self::Magnitude)
    }
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnKind {
    #[default]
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
    /// The time that orders the rows. An instant also has its hour and its weekday.
    Clock(Clock),
    /// A column that had no value yet. It has the fields of ids, amounts and times, each missing where it does not apply.
    Open,
    /// A field of words, and one of their pairs.
    Text,
    /// Text whose values come again: their ids, and then those two fields.
    IdsAndText,
    /// Labels such as `2 years` or `Chrome 120`: their ids, their first words and their last.
    Compound,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct ColumnSpec {
    pub name: String,
    pub kind: ColumnKind,
    /// Subtracted from each number, or from a time's days since 1970, before anything else. Edges are relative to it.
    pub origin: f64,
    /// What a numeric column is then divided by. In a calendar, the nanoseconds that a plain number counts, or 0.
    pub unit: f64,
    pub(super) zone: Zone,
    /// If it held dates or times in `fit`, later rows are read as such however they spell them.
    pub(super) date_format: Option<DateFormat>,
    /// The number in the key of each bin, or of a numeric column, once a review has changed any.
    pub(super) bin_numbers: Vec<u32>,
    /// Whether nearly every row had an id of its own.
    pub is_unique: bool,
    /// The way in which a prediction may move with its amount.
    pub direction: Direction,
    /// What later rows may still change.
    pub(super) review: Option<Review>,
}

/// A number, and the label of its row.
pub(super) type LabelledNumber = (f64, f32);

/// What is still open about a column.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Review {
    /// The first values of an open column give it its origin and its zone.
    Open,
    /// The first values decide everything.
    Empty { bins: usize },
    /// Whole numbers are ids, until fractions come or their order proves to matter. The sample is that of the
    /// values so far, while they are too few to tell.
    Whole { bins: usize, sample: Option<Vec<LabelledNumber>> },
    /// How many values there have been, and how many of them cutting each bin could have parted from its largest.
    Bins { bins: usize, seen: f64, counts: Vec<f64> },
    /// Dates are only ids if a whole fit shows that their weekday says little.
    Dates,
    /// Whether a numeric column has had any value but 0.
    Scale { is_known: bool },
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
            Self::Time | Self::Clock(_) => "time",
            Self::Open => "open",
            Self::Text => "text",
            Self::IdsAndText => "ids and text",
            Self::Compound => "compound labels",
        }
    }

    pub fn fields(&self) -> usize {
        if let Self::Fields(count) = self { *count } else { self.field_kinds().len() }
    }

    /// Those of its fields. The fields of a sparse column are all of the one kind.
    pub(super) fn field_kinds(&self) -> &'static [FieldKind] {
        use FieldKind::*;
        match self {
            Self::Numeric => &[Linear],
            Self::Amount => &[Amount],
            Self::Whole => &[Id, Magnitude],
            Self::Time => &[Hour, Weekday, Date, Magnitude],
            Self::Clock(Clock::Seconds) => &[Hour, Weekday, Moment],
            Self::Clock(Clock::Numbers) => &[Moment],
            Self::Open => &[Id, Magnitude, Hour, Weekday, Date],
            Self::Text => &[Words, Words],
            Self::IdsAndText => &[Id, Words, Words],
            Self::Compound => &[Id, FirstWord, LastWord],
            _ => &[Id],
        }
    }

    /// Whether its first field takes any id, and so the items of maps too.
    pub(super) fn takes_ids(&self) -> bool {
        matches!(self, Self::Categorical | Self::Compound | Self::Whole | Self::Open | Self::IdsAndBins(_))
    }

    /// The place among its fields of that of the words, which that of their pairs follows.
    pub(super) fn words_field(&self) -> Option<usize> {
        self.field_kinds().iter().position(|&kind| kind == FieldKind::Words)
    }

    /// The edges of its bins, if it has any.
    pub fn edges(&self) -> Option<&[f64]> {
        if let Self::Binned(edges) | Self::IdsAndBins(edges) = self { Some(edges) } else { None }
    }
}

impl ColumnSpec {
    pub(super) fn new(name: &str, kind: ColumnKind) -> Self {
        Self { name: name.to_owned(), kind, unit: 1.0, ..Self::default() }
    }

    #[inline]
    pub(super) fn bin_number(&self, bin: usize) -> u32 {
        *self.bin_numbers.get(bin).unwrap_or(&(bin as u32))
    }

    /// Whether it refuses any value that is no date or time.
    pub(super) fn needs_instants(&self) -> bool {
        match self.kind {
            ColumnKind::Calendar(_) => self.unit == 0.0,
            _ => {
                matches!(self.kind, ColumnKind::Time | ColumnKind::Dates | ColumnKind::Clock(Clock::Seconds))
            }
        }
    }

    pub(super) fn is_sound(&self) -> bool {
        use ColumnKind::*;
        let has_unit = match self.kind {
            Calendar(period) => period > 0 && (0.0..=1e9).contains(&self.unit),
            _ => self.unit > 0.0,
        };
        let is_count = |bins: &usize| (2..=1 << 16).contains(bins);
        let suits = |review: &Review| match (review, &self.kind) {
            (Review::Open, Open) | (Review::Dates, Dates) | (Review::Scale { .. }, Numeric) => true,
            (Review::Empty { bins } | Review::Whole { bins, .. }, Categorical) => is_count(bins),
            (Review::Bins { bins, counts, .. }, Binned(edges) | IdsAndBins(edges)) => {
                is_count(bins) && counts.len() == edges.len() + 1
            }
            _ => false,
        };
        has_unit && self.review.as_ref().is_none_or(suits)
    }
}
