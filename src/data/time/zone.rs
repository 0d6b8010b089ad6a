//! The wall clock by which a column of times is read.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::{self, TimeZone};
use serde::{Deserialize, Serialize};

use super::iso::{DAY, TICKS, offset_seconds, zone_name, zone_named};
use crate::data::{Column, Scalar};
use crate::error::{Result, invalid};

/// Enough to meet every clock change in the years of a log.
const SAMPLE_ROWS: usize = 256;
const WEEK: i128 = 7 * DAY;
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

    fn try_from(names: Vec<String>) -> Result<Self, String> {
        let found = |name: String| match zone_named(&name) {
            Some(rules) => Ok((name, rules)),
            None => Err(format!("the time zone '{name}' is unknown")),
        };
        names.into_iter().map(found).collect::<Result<_, _>>().map(Self)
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
    offset_seconds(offset.as_bytes()).filter(|_| has_clock)
}

fn offset_at(rules: &TimeZone, instant: i128) -> i32 {
    let known = i128::from(Timestamp::MIN.as_second())..=i128::from(Timestamp::MAX.as_second());
    let second = instant.div_euclid(TICKS).clamp(*known.start(), *known.end()) as i64;
    rules.to_offset(Timestamp::from_second(second).unwrap_or_default()).seconds()
}

/// The offset that a value, which is this instant, is written with.
fn own_offset(value: Scalar, instant: i128) -> Option<i32> {
    match value {
        Scalar::Instant(_, zone) => zone.map(|rules| offset_at(rules, instant)),
        Scalar::Text(text) => written_offset(str::from_utf8(text).ok()?),
        _ => None,
    }
}

impl Zone {
    /// That of a column of times. It is UTC if they have no offsets, or those of no one zone.
    pub fn of(column: &Column) -> Result<Self> {
        if let Some(name) = zone_name(&column.plain_type()) {
            let cure = "convert it to a zone such as 'Europe/Paris'";
            return Self::try_from(vec![name.to_owned()])
                .map_err(|problem| invalid!("column '{}': {problem}; {cure}", column.name));
        }
        let sample = column.sample(SAMPLE_ROWS)?;
        let zoned = sample.map_scalars(0..sample.rows(), |value| {
            let zoned = |instant| Some((instant, own_offset(value, instant)?));
            value.instant(|| sample.date_order()).map(|instant| instant.and_then(zoned))
        });
        // Faulty times are refused later, with their row.
        Ok(Self::showing(&Vec::from_iter(zoned.into_iter().flatten().flatten())))
    }

    /// The zones that have each of these offsets at its instant.
    fn showing(offsets: &[(i128, i32)]) -> Self {
        if offsets.iter().all(|&(_, offset)| offset == 0) {
            return Self::default();
        }
        let latest = offsets.iter().map(|&(instant, _)| instant).max().unwrap_or(0);
        let mut alike: BTreeMap<Vec<i32>, Vec<(String, TimeZone)>> = BTreeMap::new();
        for name in tz::db().available() {
            let Some(rules) = zone_named(name.as_str()) else { continue };
            if offsets.iter().all(|&(instant, offset)| offset_at(&rules, instant) == offset) {
                let coming = (0..WEEKS_COMPARED).map(|week| offset_at(&rules, latest + week * WEEK));
                alike.entry(coming.collect()).or_default().push((name.to_string(), rules));
            }
        }
        let mut groups = Vec::from_iter(alike.into_values());
        groups.sort_by_key(|zones| std::cmp::Reverse(zones.len()));
        Self(groups.into_iter().filter_map(|zones| zones.into_iter().min_by(|a, b| a.0.cmp(&b.0))).collect())
    }

    /// What the clocks show at the instant that a value stands for. With no offset, it is a local time already.
    #[inline]
    pub fn wall_clock(&self, value: Scalar, instant: i128) -> i128 {
        let Some((_, likeliest)) = self.0.first() else { return instant };
        let Some(own) = own_offset(value, instant) else { return instant };
        let is_local = self.0.len() > 1 && self.0.iter().any(|(_, rules)| offset_at(rules, instant) == own);
        instant + TICKS * i128::from(if is_local { own } else { offset_at(likeliest, instant) })
    }
}
