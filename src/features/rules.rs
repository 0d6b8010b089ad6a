//! The features of one value. The keys that these rules give are part of the saved format.

use super::bins::bin_of;
use super::words::outer_words;
use super::{ColumnKind, ColumnSpec};
use crate::data::key::{self, MISSING, whole};
use crate::data::time::DAY;
use crate::data::{Entry, Key, Keys, Scalar};
use crate::formats::sparse_text::{MAX_FIELD, MAX_INDEX};
use crate::hash::combine;

/// Quantities are capped here, so that their products and squares stay finite.
pub const MAX_QUANTITY: f32 = 1e12;
/// The value of a calendar's hour. In a log in time order, the bias and the day would otherwise follow the daily
/// cycle as fast as the hours learn it. Less leaves a week's log miscalibrated, and more only adds noise.
const HOUR_VALUE: f32 = 3.0;
const INFINITY: &str = "the value is infinity; replace it with a finite number or a null";

#[derive(Clone, Copy)]
pub(super) struct RowFeature {
    /// Its place among the fields of its column.
    pub field: usize,
    pub key: Key,
    pub value: f32,
}

impl RowFeature {
    #[inline(always)]
    fn of(key: Key) -> Self {
        Self { field: 0, key, value: 1.0 }
    }

    /// For an item of a map: a number is its name's value, and anything else makes one id with its name.
    /// At 0, as where the value is missing, the item is to be left out.
    #[inline(always)]
    pub fn of_pair(name: Key, value: Scalar, keys: &mut Keys) -> Result<Self, String> {
        if let Scalar::Text(_) | Scalar::Instant(..) = value {
            let id = keys.key_of(value)?;
            return Ok(Self { field: 0, key: combine(name, id), value: f32::from(id != MISSING) });
        }
        let number = value.number()?;
        let value = if number.is_nan() { 0.0 } else { capped(number) };
        if number.is_infinite() { Err(INFINITY.into()) } else { Ok(Self { field: 0, key: name, value }) }
    }
}

/// Keeps the features of one field from each other, and from its ids.
#[derive(Clone, Copy)]
enum Salt {
    Bin = 1,
    Hour,
    Weekday,
    Period,
    InexactId,
}

fn salted(salt: Salt, number: i64) -> Key {
    key::hashed(&number.to_le_bytes(), salt as u64)
}

#[inline(always)]
fn capped(number: f64) -> f32 {
    (number as f32).clamp(-MAX_QUANTITY, MAX_QUANTITY)
}

/// The number in the low bits of the key of an amount; NaN if it is missing.
#[inline(always)]
pub fn amount_of(id: u32) -> f32 {
    f32::from_bits(!id)
}

/// The hour of a time, and its days since 1970.
#[inline]
pub(super) fn hour_and_day(nanoseconds: i128) -> (i64, i64) {
    let hours = nanoseconds.div_euclid(DAY / 24) as i64;
    (hours.rem_euclid(24), hours.div_euclid(24))
}

fn is_fraction(number: f64) -> bool {
    number.fract().abs() > 0.0
}

/// An id for any value, even a float that is too large to be an exact one.
pub(super) fn any_id(value: Scalar, keys: &mut Keys) -> Key {
    keys.key_of(value).unwrap_or_else(|_| match value {
        // A 32-bit float is named by its shortest text.
        Scalar::Float32(short) => any_id(Scalar::Float(short.to_string().parse().unwrap_or_default()), keys),
        _ => salted(Salt::InexactId, value.number().unwrap_or_default().to_bits() as i64),
    })
}

/// The id of a value that may be anything, and the finite number that it is, or NaN.
#[inline]
pub(super) fn id_and_number(value: Scalar, keys: &mut Keys) -> (Key, f64) {
    let id = any_id(value, keys);
    let number = match (key::as_whole(id), value) {
        (Some(number), _) => number as f64,
        // This spares most ids the parsing.
        (None, Scalar::Text([first, ..])) if first.is_ascii_alphabetic() => f64::NAN,
        (None, _) => value.number().ok().filter(|number| number.is_finite()).unwrap_or(f64::NAN),
    };
    (id, number)
}

impl ColumnSpec {
    /// Gives `push` each feature of a value, but for its words, which are those of a whole row.
    #[inline(always)]
    pub(super) fn features(
        &self,
        value: Scalar,
        keys: &mut Keys,
        mut push: impl FnMut(RowFeature),
    ) -> Result<(), String> {
        use ColumnKind::*;
        let mut push_fields = |keys: &[Key]| {
            keys.iter().enumerate().for_each(|(field, &key)| push(RowFeature { field, key, value: 1.0 }))
        };
        match &self.kind {
            Categorical | IdsAndText => push(RowFeature::of(keys.key_of(value)?)),
            Compound => {
                let id = keys.key_of(value)?;
                let words = if let Scalar::Text(text) = value { outer_words(text) } else { None };
                let [first, last] =
                    words.map_or([id; 2], |words| words.map(|word| any_id(Scalar::Text(word), keys)));
                push_fields(&[id, first, last]);
            }
            Text => {}
            Numeric | Binned(_) | Amount => push(self.quantity(value.number()?)?),
            Whole => {
                let (id, number) = id_and_number(value, keys);
                push_fields(&[id, self.amount(number)]);
            }
            Time => push_fields(&self.time_keys(self.wall_clock(value)?)),
            Clock(clock) => {
                let moment = (value.moment(*clock)? + 0.0).to_bits();
                if self.needs_instants() {
                    let [hour, weekday, ..] = self.time_keys(self.wall_clock(value)?);
                    push_fields(&[hour, weekday, moment]);
                } else {
                    push_fields(&[moment]);
                }
            }
            Open => {
                let time = self.wall_clock_if_any(value);
                let [hour, weekday, date, days] = self.time_keys(time);
                let (id, number) =
                    if time.is_some() { (MISSING, f64::NAN) } else { id_and_number(value, keys) };
                let amount = if time.is_some() { days } else { self.amount(number) };
                push_fields(&[if is_fraction(number) { MISSING } else { id }, amount, hour, weekday, date]);
            }
            IdsAndBins(edges) => {
                let (id, number) = id_and_number(value, keys);
                if !is_fraction(number) {
                    push(RowFeature::of(id));
                }
                if !number.is_nan() {
                    push(RowFeature::of(salted(Salt::Bin, self.bin(edges, number))));
                }
            }
            Calendar(_) | Dates => match self.calendar_time(value, keys)? {
                Some(time) => {
                    let (hour, day) = hour_and_day(time);
                    push(RowFeature::of(salted(Salt::Weekday, day.rem_euclid(7))));
                    if let Calendar(period) = self.kind {
                        push(RowFeature::of(salted(Salt::Period, time.div_euclid(period.into()) as i64)));
                        push(RowFeature { value: HOUR_VALUE, ..RowFeature::of(salted(Salt::Hour, hour)) });
                    } else {
                        push(RowFeature::of(salted(Salt::Period, day)));
                    }
                }
                None if self.needs_instants() => push(RowFeature::of(MISSING)),
                None => push(RowFeature::of(any_id(value, keys))),
            },
            Sparse | Fields(_) => {
                return Err("expected a list of dicts, each with an index and a value".into());
            }
        }
        Ok(())
    }

    #[inline]
    fn bin(&self, edges: &[f64], number: f64) -> i64 {
        self.bin_number(bin_of(edges, number - self.origin)).into()
    }

    /// The feature of a number in a column that has only numbers.
    #[inline]
    pub(super) fn quantity(&self, number: f64) -> Result<RowFeature, &'static str> {
        Ok(match &self.kind {
            _ if number.is_nan() => RowFeature::of(MISSING),
            _ if number.is_infinite() => return Err(INFINITY),
            ColumnKind::Binned(edges) => RowFeature::of(whole(self.bin(edges, number))),
            ColumnKind::Amount => RowFeature::of(self.amount(number)),
            _ => RowFeature {
                value: capped((number - self.origin) / self.unit),
                ..RowFeature::of(whole(1 + i64::from(self.bin_number(0))))
            },
        })
    }

    /// The feature of an entry of a sparse column; None if it adds nothing.
    #[inline(always)]
    pub(super) fn entry(&self, entry: Entry) -> Result<Option<RowFeature>, &'static str> {
        let Entry { field, index, value } = entry;
        if !value.is_finite() {
            return Err("a value is NaN or infinity; replace it with a finite number");
        } else if index as u64 > MAX_INDEX || field.is_some_and(|field| field as u64 > MAX_FIELD) {
            return Err("a field or an index is negative or too large");
        }
        let key = field.map_or(1 << 63, |field| (field as u64) << 48) | index as u64;
        let field = if let ColumnKind::Fields(_) = self.kind { field.unwrap_or(index) as usize } else { 0 };
        let feature = RowFeature { field, key, value: value.clamp(-MAX_QUANTITY, MAX_QUANTITY) };
        Ok((value != 0.0 && field < self.kind.fields()).then_some(feature))
    }

    /// A key that holds a number: the bits of a float, inverted so that the missing key is NaN.
    #[inline(always)]
    pub(super) fn amount(&self, number: f64) -> Key {
        let distance = ((number - self.origin) as f32).clamp(f32::MIN, f32::MAX) + 0.0;
        if number.is_nan() { MISSING } else { (!distance.to_bits()).into() }
    }

    /// The hour, the weekday and the date of a time, and its amount.
    fn time_keys(&self, wall_clock: Option<i128>) -> [Key; 4] {
        let Some(time) = wall_clock else { return [MISSING; 4] };
        let (hour, day) = hour_and_day(time);
        [whole(hour), whole(day.rem_euclid(7)), whole(day), self.amount(time as f64 / DAY as f64)]
    }

    /// The local time of a value that must be a time, or missing.
    fn wall_clock(&self, value: Scalar) -> Result<Option<i128>, String> {
        Ok(value.instant(|| value.date_order())?.map(|instant| self.zone.wall_clock(value, instant)))
    }

    /// Likewise, of a value that may be anything.
    fn wall_clock_if_any(&self, value: Scalar) -> Option<i128> {
        let may_be_time = match value {
            Scalar::Text(text @ [b'0'..=b'9', ..]) => text.iter().any(|byte| b"-/. ".contains(byte)),
            _ => matches!(value, Scalar::Instant(..)),
        };
        may_be_time.then(|| self.wall_clock(value).ok())??
    }

    /// A calendar that was fitted on plain numbers takes those too, in its unit.
    fn calendar_time(&self, value: Scalar, keys: &mut Keys) -> Result<Option<i128>, String> {
        if self.needs_instants() {
            return self.wall_clock(value);
        }
        let counted = |number: f64| (number.abs() < 1e20).then(|| number.floor() as i128 * self.unit as i128);
        Ok(self.wall_clock_if_any(value).or_else(|| counted(id_and_number(value, keys).1)))
    }
}
