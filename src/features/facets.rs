//! Columns whose values are read in several ways at once: as ids, as numbers and as times.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;

use super::aspects::{DAY, amount_key, hour_and_day};
use super::bins::bin_of;
use super::{ColumnKind, ColumnSpec};
use crate::data::key::{self, MISSING, whole};
use crate::data::{Column, Key, Keys, Scalar, TextRules, arrays, time};
use crate::error::Result;

/// The value of a calendar's hour. In a log in time order, the bias and the day would otherwise follow the daily
/// cycle as fast as the hours learn it. Less leaves a week's log miscalibrated, and more only adds noise.
const HOUR_VALUE: f32 = 3.0;

/// Keeps the features of one field from each other, and from its ids. Part of the saved format.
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

/// One value, in each of the ways that its column is read.
#[derive(Clone, Copy)]
pub(super) struct Facets {
    id: Key,
    /// NaN if it is no finite number.
    pub number: f64,
    /// In nanoseconds since 1970.
    wall_clock: Option<i128>,
}

impl Facets {
    pub const MISSING: Self = Self { id: MISSING, number: f64::NAN, wall_clock: None };

    fn of_time(wall_clock: Option<i128>) -> Self {
        Self { wall_clock, ..Self::MISSING }
    }

    fn is_fraction(&self) -> bool {
        self.number.fract().abs() > 0.0
    }
}

/// The number that a value is, if any.
fn number_in(value: Scalar) -> f64 {
    // Most ids are told from numbers at a glance.
    if matches!(value, Scalar::Text([first, ..]) if first.is_ascii_alphabetic()) {
        return f64::NAN;
    }
    value.number().ok().filter(|number| number.is_finite()).unwrap_or(f64::NAN)
}

/// The instant that a value is, if any.
fn instant_in(value: Scalar) -> Option<i128> {
    let Scalar::Text(text) = value else { return None };
    let has_separator = text.iter().any(|byte| b"-/. ".contains(byte));
    (text.first()?.is_ascii_digit() && has_separator).then(|| value.instant().ok())??
}

/// An id for any value, even a float that is too large to be an exact one.
fn id_of(value: Scalar, keys: &mut Keys) -> Key {
    keys.key_of(value).unwrap_or_else(|inexact| salted(Salt::InexactId, inexact.0.to_bits() as i64))
}

/// Calls `read` with each cell of plain text.
fn of_texts<T>(piece: &ArrayRef, read: impl Fn(Scalar) -> T) -> Result<Vec<T>> {
    let texts = arrays::cast(piece, &DataType::LargeUtf8)?;
    let cells = texts.as_string::<i64>().iter();
    Ok(cells.map(|text| read(Scalar::Text(text.unwrap_or_default().as_bytes()))).collect())
}

/// The ids and numbers of some rows, which lie in one array.
fn ids_and_numbers(column: &Column, start: usize, piece: &ArrayRef, rules: TextRules) -> Result<Vec<Facets>> {
    let kind = arrays::plain_type(piece.data_type());
    let rows = start..start + piece.len();
    let mut keys = Keys::under(rules);
    if let Err(fault) = keys.push_array(piece) {
        if !kind.is_floating() {
            return Err(column.refuse_keys(fault, |index| start + index));
        }
        // A 32-bit float is named by its shortest text.
        let named = |number: f64| match kind {
            DataType::Float32 => (number as f32).to_string().parse().unwrap_or(number),
            _ => number,
        };
        let numbers = column.numbers(rows.clone())?.into_iter();
        keys.keys = numbers.map(|number| id_of(Scalar::Float(named(number)), &mut keys)).collect();
    }
    let are_whole = keys.keys.iter().all(|&id| id == MISSING || key::as_whole(id).is_some());
    let numbers = match kind {
        _ if are_whole => Vec::new(),
        _ if kind.is_string() => of_texts(piece, number_in)?,
        _ if kind.is_numeric() => column.numbers(rows)?,
        _ => Vec::new(),
    };
    let facets = |(index, &id): (usize, &Key)| {
        let other = || numbers.get(index).map_or(f64::NAN, |&number| number_in(Scalar::Float(number)));
        Facets { id, number: key::as_whole(id).map_or_else(other, |number| number as f64), wall_clock: None }
    };
    Ok(keys.keys.iter().enumerate().map(facets).collect())
}

/// The instants among some rows that may hold anything.
fn any_instants(column: &Column, start: usize, piece: &ArrayRef) -> Result<Vec<Option<i128>>> {
    match arrays::plain_type(piece.data_type()) {
        kind if kind.is_string() => of_texts(piece, instant_in),
        kind if time::is_instant(&kind) => column.instants(start..start + piece.len()),
        _ => Ok(vec![None; piece.len()]),
    }
}

impl ColumnKind {
    pub(super) fn has_facets(&self) -> bool {
        matches!(
            self,
            Self::Whole | Self::Time | Self::Open | Self::IdsAndBins(_) | Self::Calendar(_) | Self::Dates
        )
    }

    /// Whether its first field takes any id, and so the items of maps too.
    pub(super) fn takes_ids(&self) -> bool {
        matches!(self, Self::Categorical | Self::Whole | Self::Open | Self::IdsAndBins(_))
    }
}

impl ColumnSpec {
    /// Whether its times are plain numbers.
    fn counts_time(&self) -> bool {
        matches!(self.kind, ColumnKind::Calendar(_)) && self.unit > 0.0
    }

    fn counted_time(&self, number: f64) -> Option<i128> {
        (number.abs() < 1e20).then(|| number.floor() as i128 * self.unit as i128)
    }

    /// Some rows of a column of single values.
    pub(super) fn facets(
        &self,
        column: &Column,
        rows: Range<usize>,
        rules: TextRules,
    ) -> Result<Vec<Facets>> {
        if !self.kind.takes_ids() && !self.counts_time() {
            let clocks = self.zone.wall_clocks(column, rows.clone(), column.instants(rows)?)?;
            return Ok(clocks.into_iter().map(Facets::of_time).collect());
        }
        let mut all = Vec::with_capacity(rows.len());
        for (start, piece) in column.pieces(rows) {
            let mut facets = ids_and_numbers(column, start, &piece, rules)?;
            if self.counts_time() || matches!(self.kind, ColumnKind::Open) {
                let instants = any_instants(column, start, &piece)?;
                let clocks = self.zone.wall_clocks(column, start..start + piece.len(), instants)?;
                facets.iter_mut().zip(clocks).for_each(|(facets, clock)| facets.wall_clock = clock);
            }
            all.append(&mut facets);
        }
        Ok(all)
    }

    /// Likewise for one value, or else what is wrong with it.
    pub(super) fn facets_of(&self, value: Scalar, keys: &mut Keys) -> std::result::Result<Facets, String> {
        let wall_clock = |instant| self.zone.wall_clock_of(value, instant);
        if !self.kind.takes_ids() && !self.counts_time() {
            return Ok(Facets::of_time(value.instant()?.map(wall_clock)));
        }
        let id = id_of(value, keys);
        let number = key::as_whole(id).map_or_else(|| number_in(value), |number| number as f64);
        let may_be_time = self.counts_time() || matches!(self.kind, ColumnKind::Open);
        Ok(Facets {
            id,
            number,
            wall_clock: may_be_time.then(|| instant_in(value).map(wall_clock)).flatten(),
        })
    }

    #[inline(always)]
    pub(super) fn amount(&self, number: f64) -> Key {
        if number.is_nan() { MISSING } else { amount_key(number - self.origin) }
    }

    /// The hour, the weekday and the date of a time, and its amount.
    fn time_keys(&self, wall_clock: Option<i128>) -> [Key; 4] {
        let Some(time) = wall_clock else { return [MISSING; 4] };
        let (hour, day) = hour_and_day(time);
        [whole(hour), whole(day.rem_euclid(7)), whole(day), self.amount(time as f64 / DAY as f64)]
    }

    /// Gives `push` each of a value's features, as the place of its field among those of the column, its key and its value.
    #[inline(always)]
    pub(super) fn push_facets(&self, value: Facets, mut push_valued: impl FnMut(usize, Key, f32)) {
        let mut push = |place, key| push_valued(place, key, 1.0);
        let mut push_fields =
            |keys: &[Key]| keys.iter().enumerate().for_each(|(place, &key)| push(place, key));
        match &self.kind {
            ColumnKind::Whole => push_fields(&[value.id, self.amount(value.number)]),
            ColumnKind::Time => push_fields(&self.time_keys(value.wall_clock)),
            ColumnKind::Open => {
                let [hour, weekday, date, days] = self.time_keys(value.wall_clock);
                let is_time = value.wall_clock.is_some();
                let id = if is_time || value.is_fraction() { MISSING } else { value.id };
                push_fields(&[
                    id,
                    if is_time { days } else { self.amount(value.number) },
                    hour,
                    weekday,
                    date,
                ]);
            }
            ColumnKind::IdsAndBins(edges) => {
                if !value.is_fraction() {
                    push(0, value.id);
                }
                if !value.number.is_nan() {
                    let bin = bin_of(edges, value.number - self.origin);
                    push(0, salted(Salt::Bin, self.number_of_bin(bin).into()));
                }
            }
            ColumnKind::Calendar(period) => {
                let Some(time) = value.wall_clock.or_else(|| self.counted_time(value.number)) else {
                    return push(0, value.id);
                };
                let (hour, day) = hour_and_day(time);
                push(0, salted(Salt::Weekday, day.rem_euclid(7)));
                push(0, salted(Salt::Period, time.div_euclid(i128::from(*period)) as i64));
                push_valued(0, salted(Salt::Hour, hour), HOUR_VALUE);
            }
            ColumnKind::Dates => {
                let Some((_, day)) = value.wall_clock.map(hour_and_day) else { return push(0, MISSING) };
                push(0, salted(Salt::Weekday, day.rem_euclid(7)));
                push(0, salted(Salt::Period, day));
            }
            _ => push(0, value.id),
        }
    }
}
