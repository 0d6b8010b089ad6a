//! The wall clock by which a column of times is read.

use std::collections::BTreeMap;
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_schema::DataType;
use jiff::Timestamp;
use jiff::tz::{self, Offset, TimeZone};
use serde::{Deserialize, Serialize};

use super::sample::spread_rows;
use crate::data::time::TICKS;
use crate::data::{Column, Scalar, arrays};
use crate::error::{Result, invalid};

/// Enough to meet every clock change in the years of a log.
const SAMPLE_ROWS: usize = 256;
const WEEK: i128 = 7 * 86_400 * TICKS;
/// Zones whose clocks agree for two years are taken for one.
const WEEKS_COMPARED: i128 = 104;

/// The zone that a column was fitted in; none is UTC. Text shows only offsets, which several zones may share, so
/// it gives all of those, the commonest first.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(into = "Vec<String>", try_from = "Vec<String>")]
pub struct Zone(Vec<(String, TimeZone)>);

impl From<Zone> for Vec<String> {
    fn from(zone: Zone) -> Self {
        zone.0.into_iter().map(|(name, _)| name).collect()
    }
}

impl TryFrom<Vec<String>> for Zone {
    type Error = String;

    fn try_from(names: Vec<String>) -> std::result::Result<Self, String> {
        let found = |name: String| match rules_of(&name) {
            Some(rules) => Ok((name, rules)),
            None => Err(format!("the time zone '{name}' is unknown")),
        };
        names.into_iter().map(found).collect::<std::result::Result<_, _>>().map(Self)
    }
}

/// The seconds in `-04`, `-0400` or `-04:00`.
fn seconds_in(offset: &str) -> Option<i32> {
    let digits = offset.strip_prefix(['+', '-'])?.replace(':', "");
    let number = i32::from(digits.parse::<u16>().ok()?);
    let minutes = if digits.len() <= 2 { number * 60 } else { number / 100 * 60 + number % 100 };
    Some(if offset.starts_with('-') { -60 * minutes } else { 60 * minutes })
}

fn rules_of(name: &str) -> Option<TimeZone> {
    match seconds_in(name) {
        Some(seconds) => Offset::from_seconds(seconds).ok().map(TimeZone::fixed),
        None => TimeZone::get(if name == "Z" { "UTC" } else { name }).ok(),
    }
}

/// The offset that ends a time, if it has one.
fn written_offset(text: &str) -> Option<i32> {
    let text = text.trim_end();
    let ends_with = |word: &str| {
        text.as_bytes()[text.len().saturating_sub(word.len())..].eq_ignore_ascii_case(word.as_bytes())
    };
    if ["z", "utc", "gmt"].into_iter().any(ends_with) {
        return Some(0);
    }
    let (time, offset) = text.split_at(text.rfind(['+', '-'])?);
    let has_clock = time.contains(':') || time.len() == "2014-10-21T07".len();
    seconds_in(offset).filter(|_| has_clock)
}

fn offset_at(rules: &TimeZone, instant: i128) -> i32 {
    let known = i128::from(Timestamp::MIN.as_second())..=i128::from(Timestamp::MAX.as_second());
    let second = instant.div_euclid(TICKS).clamp(*known.start(), *known.end()) as i64;
    rules.to_offset(Timestamp::from_second(second).unwrap_or_default()).seconds()
}

fn zone_name(column: &Column) -> Option<String> {
    let DataType::Timestamp(_, name) = arrays::plain_type(&column.data_type) else { return None };
    name.filter(|name| !name.is_empty()).map(|name| name.to_string())
}

/// The offset that each of some rows, which are these instants, is written with.
fn own_offsets(column: &Column, rows: Range<usize>, instants: &[Option<i128>]) -> Result<Vec<Option<i32>>> {
    if let Some(name) = zone_name(column) {
        let rules = rules_of(&name).unwrap_or(TimeZone::UTC);
        return Ok(instants
            .iter()
            .map(|instant| instant.map(|instant| offset_at(&rules, instant)))
            .collect());
    } else if !arrays::plain_type(&column.data_type).is_string() {
        return Ok(vec![None; rows.len()]);
    }
    let mut offsets = Vec::with_capacity(rows.len());
    for (_, piece) in column.pieces(rows) {
        let texts = arrays::cast(&piece, &DataType::LargeUtf8)?;
        offsets.extend(texts.as_string::<i64>().iter().map(|text| text.and_then(written_offset)));
    }
    Ok(offsets)
}

impl Zone {
    /// That of a column of times. It is UTC if they have no offsets, or those of no one zone.
    pub fn of(column: &Column) -> Result<Self> {
        if let Some(name) = zone_name(column) {
            let cure = "convert it to a zone such as 'Europe/Paris'";
            return Self::try_from(vec![name])
                .map_err(|problem| invalid!("column '{}': {problem}; {cure}", column.name));
        }
        let sample = Column::of(&column.name, column.take(&spread_rows(column.rows(), SAMPLE_ROWS))?);
        // Faulty times are refused later, with their row.
        let Ok(instants) = sample.instants(0..sample.rows()) else { return Ok(Self::default()) };
        let offsets = own_offsets(&sample, 0..sample.rows(), &instants)?;
        let zoned = instants.into_iter().zip(offsets).filter_map(|(instant, offset)| instant.zip(offset));
        Ok(Self::showing(&Vec::from_iter(zoned)))
    }

    /// The zones that have each of these offsets at its instant.
    fn showing(offsets: &[(i128, i32)]) -> Self {
        if offsets.iter().all(|&(_, offset)| offset == 0) {
            return Self::default();
        }
        let latest = offsets.iter().map(|&(instant, _)| instant).max().unwrap_or(0);
        let mut alike: BTreeMap<Vec<i32>, Vec<(String, TimeZone)>> = BTreeMap::new();
        for name in tz::db().available() {
            let Some(rules) = rules_of(name.as_str()) else { continue };
            if offsets.iter().all(|&(instant, offset)| offset_at(&rules, instant) == offset) {
                let coming = (0..WEEKS_COMPARED).map(|week| offset_at(&rules, latest + week * WEEK));
                alike.entry(coming.collect()).or_default().push((name.to_string(), rules));
            }
        }
        let mut groups = Vec::from_iter(alike.into_values());
        groups.sort_by_key(|zones| std::cmp::Reverse(zones.len()));
        Self(groups.into_iter().filter_map(|zones| zones.into_iter().min_by(|a, b| a.0.cmp(&b.0))).collect())
    }

    /// What the clocks show at an instant that was written with some offset. With none, it is a local time already.
    fn wall_clock(&self, instant: i128, own_offset: Option<i32>) -> i128 {
        let (Some(own), Some((_, likeliest))) = (own_offset, self.0.first()) else { return instant };
        let is_local = self.0.len() > 1 && self.0.iter().any(|(_, rules)| offset_at(rules, instant) == own);
        instant + TICKS * i128::from(if is_local { own } else { offset_at(likeliest, instant) })
    }

    /// The wall clocks of some rows that are these instants. Both are in nanoseconds since 1970.
    pub(super) fn wall_clocks(
        &self,
        column: &Column,
        rows: Range<usize>,
        instants: Vec<Option<i128>>,
    ) -> Result<Vec<Option<i128>>> {
        if self.0.is_empty() {
            return Ok(instants);
        }
        let offsets = own_offsets(column, rows, &instants)?;
        Ok(instants
            .into_iter()
            .zip(offsets)
            .map(|(instant, own)| Some(self.wall_clock(instant?, own)))
            .collect())
    }

    /// Likewise for one value.
    pub(super) fn wall_clock_of(&self, value: Scalar, instant: i128) -> i128 {
        match value {
            Scalar::Text(text) if !self.0.is_empty() => {
                self.wall_clock(instant, str::from_utf8(text).ok().and_then(written_offset))
            }
            _ => instant,
        }
    }
}
