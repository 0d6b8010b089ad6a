//! The settings that the gradient methods read alike.

use crate::error::Result;
use crate::settings::{Auto, Reader};

/// A learning rate. It may be "auto" only where that is the default.
pub fn read_rate<'a>(
    reader: &'a Reader<'a>,
    name: &'a str,
    default: Auto<f64>,
    most: f64,
) -> Result<Auto<f64>> {
    match default {
        Auto::Auto => reader.or(name, "auto").number_or_auto(1e-12, most),
        Auto::Fixed(rate) => reader.or(name, rate).number(1e-12, most).map(Auto::Fixed),
    }
}

pub fn read_bins<'a>(reader: &'a Reader<'a>) -> Result<usize> {
    Ok(reader.or("bins", 32).whole(2, 1 << 16)? as usize)
}
