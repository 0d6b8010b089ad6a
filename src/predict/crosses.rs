//! The settings that name columns to cross.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use crate::data::Header;
use crate::error::{Result, counted, ensure, invalid};
use crate::settings::{Argument, Name, NamedArgument};

/// With more, a single row of new values would add most of a megabyte of weights.
const MAX_CROSSES: usize = 100_000;

/// Lists of columns to cross, as `named` holds them; or else the one word that the setting takes.
pub(super) fn read_crosses<T: Clone + Serialize>(
    given: &NamedArgument,
    item: &str,
    word: T,
    named: fn(Vec<Vec<Name>>) -> T,
) -> Result<T> {
    if let Argument::Text(_) = *given.value {
        return given
            .part(&format!("{}, unless it is a list of lists,", given.name), &given.value)
            .choice(&[word]);
    }
    let crosses = given.each(item, |cross| cross.names())?;
    ensure!(
        crosses.iter().all(|cross| cross.len() >= 2),
        "{} must be lists of two or more columns, as [['a', 'b']], not {}",
        given.name,
        given.value
    );
    Ok(named(crosses))
}

pub(super) fn check_count(crosses: usize) -> Result<()> {
    ensure!(
        crosses <= MAX_CROSSES,
        "that is {} crosses, whose weights would need {} MiB of memory for every row with new \
         values; the most is {}, so name fewer, or use FM",
        counted(crosses),
        counted((crosses * 8).div_ceil(1 << 20)),
        counted(MAX_CROSSES)
    );
    Ok(())
}

/// The places among the features of each cross's columns.
pub(super) fn named_crosses(named: &[Vec<Name>], header: &Header) -> Result<Vec<Vec<usize>>> {
    check_count(named.len())?;
    let places: HashMap<&String, usize> = header.features.iter().zip(0..).collect();
    let place = |name: &Name| {
        let name = header.resolve(name)?;
        let no_feature = || invalid!("column '{name}' is the label or the weight, so it cannot be crossed");
        places.get(&name).copied().ok_or_else(no_feature)
    };
    let mut crosses: Vec<Vec<usize>> =
        named.iter().map(|cross| cross.iter().map(place).collect()).collect::<Result<_>>()?;
    let mut seen = HashSet::new();
    crosses.retain(|cross| seen.insert(cross.clone()));
    Ok(crosses)
}
