//! Columns that give several fields: whole numbers that may be ids or quantities, and times.

use super::ColumnKind;
use crate::data::Key;

const HOUR: i128 = 3_600_000_000_000;
pub(super) const DAY: i128 = 24 * HOUR;

/// What a field tells of its column.
#[derive(Clone, Copy, PartialEq)]
pub enum FieldKind {
    Id,
    /// A number that multiplies a weight.
    Linear,
    /// A number, as [`amount_of`] reads it.
    Amount,
    /// Likewise, of a column that is also read as ids.
    Magnitude,
    Hour,
    Weekday,
    Date,
}

#[derive(Clone, Copy)]
pub struct FieldInfo {
    pub column: usize,
    pub kind: FieldKind,
}

impl FieldKind {
    /// Whether the field's keys hold numbers.
    pub fn is_amount(self) -> bool {
        matches!(self, Self::Amount | Self::Magnitude)
    }

    pub(super) fn suffix(self) -> &'static str {
        match self {
            Self::Hour => ":hour",
            Self::Weekday => ":weekday",
            Self::Date => ":date",
            _ => "",
        }
    }
}

impl ColumnKind {
    pub(super) fn aspects(&self) -> Vec<FieldKind> {
        match self {
            Self::Numeric => vec![FieldKind::Linear],
            Self::Amount => vec![FieldKind::Amount],
            Self::Whole => vec![FieldKind::Id, FieldKind::Magnitude],
            Self::Time => vec![FieldKind::Hour, FieldKind::Weekday, FieldKind::Date, FieldKind::Magnitude],
            Self::Open => vec![
                FieldKind::Id,
                FieldKind::Magnitude,
                FieldKind::Hour,
                FieldKind::Weekday,
                FieldKind::Date,
            ],
            _ => vec![FieldKind::Id; self.fields()],
        }
    }
}

/// A float's bits, inverted so that the missing key is NaN.
#[inline(always)]
pub(super) fn amount_key(number: f64) -> Key {
    (!((number as f32).clamp(f32::MIN, f32::MAX) + 0.0).to_bits()).into()
}

/// The number in the low bits of the key of an amount; NaN if it is missing.
#[inline(always)]
pub fn amount_of(id: u32) -> f32 {
    f32::from_bits(!id)
}

/// The hour of a time, and its days since 1970.
#[inline]
pub(super) fn hour_and_day(nanoseconds: i128) -> (i64, i64) {
    let hours = nanoseconds.div_euclid(HOUR) as i64;
    (hours.rem_euclid(24), hours.div_euclid(24))
}
