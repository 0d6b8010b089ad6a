//! The values of a column, one by one: the one place that knows what each Arrow type holds.

use std::fmt::Display;
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type, Int64Type};
use arrow_array::{Array, downcast_integer_array};
use arrow_cast::display::array_value_to_string;
use arrow_schema::DataType;

use super::Column;
use crate::data::time::iso;
use crate::data::{Scalar, arrays};
use crate::error::Result;

impl Column {
    /// Calls `visit` with the value of each of some rows. A problem that it returns is refused with its row.
    ///
    /// Decimals, times of day and integers past 63 bits come as their text, and a duration as that long after 1970.
    pub fn each_scalar<Problem: Display>(
        &self,
        rows: Range<usize>,
        mut visit: impl FnMut(Scalar) -> Result<(), Problem>,
    ) -> Result<()> {
        let mut row = rows.start;
        let mut visit = |value: Option<Scalar>| {
            row += 1;
            visit(value.unwrap_or(Scalar::Missing)).map_err(|problem| self.refuse(row - 1, problem))
        };
        for (_, piece) in self.pieces(rows) {
            if let Some(text) = arrays::bytes(&piece) {
                (0..piece.len()).try_for_each(|index| visit(text(index).map(Scalar::Text)))?;
            } else {
                self.each_other(&arrays::plain(&piece)?, &mut visit)?;
            }
        }
        Ok(())
    }

    fn each_other(
        &self,
        array: &dyn Array,
        mut visit: impl FnMut(Option<Scalar>) -> Result<()>,
    ) -> Result<()> {
        let mut digits = itoa::Buffer::new();
        downcast_integer_array! {
            array => array.iter().try_for_each(|number| {
                visit(number.map(i128::from).map(|number| match i64::try_from(number) {
                    Ok(number) => Scalar::Whole(number),
                    Err(_) => Scalar::Text(digits.format(number).as_bytes()),
                }))
            }),
            DataType::Null => (0..array.len()).try_for_each(|_| visit(None)),
            DataType::Boolean => {
                array.as_boolean().iter().try_for_each(|flag| visit(flag.map(i64::from).map(Scalar::Whole)))
            }
            DataType::Float32 => {
                array.as_primitive::<Float32Type>().iter().try_for_each(|float| visit(float.map(Scalar::Float32)))
            }
            DataType::Float64 => {
                array.as_primitive::<Float64Type>().iter().try_for_each(|float| visit(float.map(Scalar::Float)))
            }
            kind if kind.is_decimal() => (0..array.len()).try_for_each(|index| {
                let text = array_value_to_string(array, index)?;
                visit(array.is_valid(index).then(|| Scalar::Text(arrays::shortest_decimal(&text).as_bytes())))
            }),
            kind => {
                let unit = iso::unit_of(kind).ok_or_else(|| self.refuse_as_id())?;
                let zone = iso::zone_name(kind).map(|name| iso::zone_named(name).unwrap_or(jiff::tz::TimeZone::UTC));
                let counts = arrays::cast(array, &DataType::Int64)?;
                counts.as_primitive::<Int64Type>().iter().try_for_each(|count| {
                    let Some(nanoseconds) = count.map(|count| i128::from(count) * unit) else { return visit(None) };
                    if let DataType::Time32(_) | DataType::Time64(_) = kind {
                        return visit(Some(Scalar::Text(iso::format_time_of_day(nanoseconds).as_bytes())));
                    }
                    visit(Some(Scalar::Instant(nanoseconds, zone.as_ref())))
                })
            }
        }
    }

    /// What `read` makes of the value of each of some rows.
    pub fn map_scalars<T, Problem: Display>(
        &self,
        rows: Range<usize>,
        mut read: impl FnMut(Scalar) -> Result<T, Problem>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::with_capacity(rows.len());
        self.each_scalar(rows, |value| read(value).map(|value| all.push(value)))?;
        Ok(all)
    }
}
