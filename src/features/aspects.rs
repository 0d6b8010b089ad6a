//! Columns that give several fields: whole numbers that may be ids or quantities, and times.

use super::Kind;
use crate::data::Key;
use crate::data::key::{self, MISSING, whole};

const HOUR: i128 = 3_600_000_000_000;
const DAY: i128 = 24 * HOUR;

/// What a field tells of its column.
#[derive(Clone, Copy, PartialEq)]
pub enum Aspect {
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
    pub aspect: Aspect,
}

impl Aspect {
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

impl Kind {
    pub(super) fn aspects(&self) -> Vec<Aspect> {
        match self {
            Self::Numeric => vec![Aspect::Linear],
            Self::Amount => vec![Aspect::Amount],
            Self::Whole => vec![Aspect::Id, Aspect::Magnitude],
            Self::Time => vec![Aspect::Hour, Aspect::Weekday, Aspect::Date, Aspect::Magnitude],
            _ => vec![Aspect::Id; self.fields()],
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

/// The amount of an id, which is missing unless the id is a whole number.
#[inline(always)]
pub(super) fn magnitude_key(id: Key) -> Key {
    key::as_whole(id).map_or(MISSING, |number| amount_key(number as f64))
}

/// The fields of an instant, which is in nanoseconds since 1970.
pub(super) fn time_keys(instant: Option<i128>) -> [Key; 4] {
    let Some(instant) = instant else { return [MISSING; 4] };
    let day = instant.div_euclid(DAY) as i64;
    let hour = instant.rem_euclid(DAY) / HOUR;
    [whole(hour as i64), whole(day.rem_euclid(7)), whole(day), amount_key(instant as f64 / DAY as f64)]
}
