//! Deciding, from the first rows, how each column becomes features.

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_schema::DataType;
use rayon::prelude::*;
use regex_lite::Regex;

use super::overrides::{KindOverrides, NamedKind};
use super::sample::{SAMPLE_ROWS, distinct_share, first_keys, sorted_finite, sorted_numbers};
use super::text::{TextQuestion, find_text};
use crate::data::time::{DAY, Zone};
use crate::data::{Column, DateFormat, Header, Key, Table, key};
use crate::error::{Result, ensure};
use crate::features::bins::{are_too_few, edges, open_edges, origin_of};
use crate::features::schema::MAX_SPARSE_FIELDS;
use crate::features::spec::{ColumnKind, ColumnSpec, Review};
use crate::runtime::in_order;

/// The values that tell ids from numbers and times. Larger samples catch rarer values, and slow every fit.
const KIND_SAMPLE: usize = 4096;
/// The values that tell whether a column's ids come again.
const REPEAT_SAMPLE: usize = 1 << 14;
/// The rows whose commas are looked at. With fewer, ids could more easily all look like numbers.
const COMMA_SAMPLE: usize = 2000;
/// Fewer values are all distinct in many a column whose ids do come again.
const MIN_UNIQUE: usize = 500;
/// Leaves room for a few rows that were logged twice.
const UNIQUE_SHARE: f64 = 0.97;
/// Numbers whose root mean square is within this factor of 1 suit the learning rates as they are.
pub(super) const USUAL_SIZE: f64 = 4.0;

/// How many fields the entries of a sparse column have. Without fields, each index is one.
fn sparse_fields(column: &Column) -> Result<usize> {
    let mut largest: f64 = 0.0;
    for (entries, _) in column.lists() {
        let entries = entries.chunks()[0].as_struct();
        if let Some(fields) = entries.column_by_name("field").or(entries.column_by_name("index")) {
            let fields = Column::of(&column.name, fields.clone()).numbers(0..fields.len())?;
            largest = fields.into_iter().fold(largest, f64::max);
        }
    }
    Ok((largest as usize).saturating_add(1).min(MAX_SPARSE_FIELDS))
}

/// The ascending numbers of a column's first rows, if they can only be quantities.
pub(super) fn quantities_in(column: &Column) -> Result<Option<Vec<f64>>> {
    let kind = column.value_type();
    if column.holds_quantities() {
        return sorted_numbers(column).map(Some);
    } else if !kind.is_numeric() || kind.is_integer() {
        return Ok(None);
    }
    Ok(Some(sorted_numbers(column)?).filter(|numbers| numbers.iter().any(|number| number.fract() != 0.0)))
}

/// Refuses text that is about to be taken for ids, and is numbers whose commas may be of either kind.
fn check_commas(column: &Column) -> Result<()> {
    let head = column.head(COMMA_SAMPLE);
    let Some(example) = head.texts().find(|cell| cell.contains(&b',')) else { return Ok(()) };
    let number = Regex::new(r"^-?\d[\d.]*(,\d+)*(\.\d+)?$").expect("the pattern is valid");
    ensure!(
        !head.texts().all(|cell| number.is_match(&String::from_utf8_lossy(cell))),
        "column '{}' holds numbers written like '{}'; read decimal commas with decimal=\",\", \
         remove thousands separators, or name the column in categorical= if these are ids",
        column.name,
        String::from_utf8_lossy(example)
    );
    Ok(())
}

/// What the values of a column are, whatever type they came in.
enum ColumnContent {
    Nothing,
    /// Ascending.
    Quantities(Vec<f64>),
    /// The keys of the first values.
    WholeNumbers(Vec<Key>),
    /// The instants of the first rows, ascending.
    Times(Vec<i128>),
    Ids,
}

impl ColumnContent {
    fn of(column: &Column) -> Result<Self> {
        if let Some(numbers) = quantities_in(column)? {
            return Ok(Self::Quantities(numbers));
        } else if !column.has_scalars() {
            return Ok(Self::Ids);
        }
        check_commas(column)?;
        let keys = first_keys(column, KIND_SAMPLE)?;
        if keys.iter().all(|&key| key::as_whole(key).is_some()) {
            return Ok(if keys.is_empty() { Self::Nothing } else { Self::WholeNumbers(keys) });
        } else if column.holds_times()? {
            let instants = column.instants(0..column.rows().min(SAMPLE_ROWS))?;
            let mut instants = Vec::from_iter(instants.into_iter().flatten());
            instants.sort_unstable();
            return Ok(Self::Times(instants));
        }
        // Text may have words for missing.
        let Ok(mut numbers) = column.numbers(0..column.rows().min(REPEAT_SAMPLE)) else {
            return Ok(Self::Ids);
        };
        numbers.retain(|number| !number.is_nan());
        Ok(match numbers.iter().all(|number| number.fract() == 0.0) {
            _ if numbers.is_empty() => Self::Nothing,
            true => Self::WholeNumbers(keys),
            false => Self::Ids,
        })
    }
}

impl ColumnSpec {
    /// A column whose numbers multiply a weight. Unless they are of about unit size, they are standardised.
    pub(super) fn numeric(name: &str, numbers: &[f64]) -> Self {
        let largest = numbers.iter().fold(0.0, |most: f64, number| most.max(number.abs()));
        let size_about = |centre: f64| {
            let squares: f64 =
                numbers.iter().map(|number| (number / largest - centre / largest).powi(2)).sum();
            largest * (squares / numbers.len() as f64).sqrt()
        };
        let review = Some(Review::Scale { is_known: largest > 0.0 });
        let plain = Self { review, ..Self::new(name, ColumnKind::Numeric) };
        let size = size_about(0.0);
        if !size.is_normal() || (USUAL_SIZE.recip()..=USUAL_SIZE).contains(&size) {
            return plain;
        }
        let mean = numbers.iter().map(|number| number / numbers.len() as f64).sum();
        // Numbers far from 0, such as years, would otherwise only repeat the bias. One alone has no spread.
        match size_about(mean) {
            spread if spread < size / 2.0 && spread > size * 1e-12 => {
                Self { origin: mean, unit: spread, ..plain }
            }
            _ => Self { unit: size, ..plain },
        }
    }

    /// Notes the zone of a column of times, and how they are written.
    fn dated_like(self, column: &Column) -> Result<Self> {
        let zone = Zone::of(&column.head(SAMPLE_ROWS))?;
        Ok(Self { zone, date_format: DateFormat::of_times(column), ..self })
    }

    fn of_amounts(name: &str, kind: ColumnKind, sorted: &[f64]) -> Self {
        Self { origin: origin_of(sorted), ..Self::new(name, kind) }
    }

    /// The column of times that orders the rows.
    pub fn of_clock(column: &Column) -> Result<Self> {
        // This refuses a column of anything else.
        column.head(KIND_SAMPLE).moments()?;
        let spec = Self::new(&column.name, ColumnKind::Clock(column.clock()));
        if spec.needs_instants() { spec.dated_like(column) } else { Ok(spec) }
    }

    /// A column as a quantity alone, if it holds numbers or has no value yet.
    pub fn as_amount(column: &Column) -> Result<Option<Self>> {
        let spec = Self::continuous(column)?;
        Ok(match spec.kind {
            ColumnKind::Amount => Some(spec),
            ColumnKind::Whole | ColumnKind::Open => {
                Some(Self::of_amounts(&column.name, ColumnKind::Amount, &sorted_numbers(column)?))
            }
            _ => None,
        })
    }

    /// For a column whose kind is not named, under [`Encoding::Continuous`].
    pub(super) fn continuous(column: &Column) -> Result<Self> {
        let name = &column.name;
        if column.value_type().is_floating() {
            let numbers = sorted_numbers(column)?;
            let max_exact =
                if column.value_type() == DataType::Float32 { 1 << 24 } else { 1u64 << 53 } as f64;
            // Floats too large to be exact ids can only be quantities.
            if numbers.iter().any(|number| number.fract() != 0.0 || number.abs() >= max_exact) {
                return Ok(Self::of_amounts(name, ColumnKind::Amount, &numbers));
            }
        }
        use ColumnContent::*;
        Ok(match ColumnContent::of(column)? {
            Nothing => Self { review: Some(Review::Open), ..Self::new(name, ColumnKind::Open) },
            Quantities(numbers) => Self::of_amounts(name, ColumnKind::Amount, &numbers),
            WholeNumbers(keys) => {
                let numbers = keys.into_iter().filter_map(key::as_whole).map(|number| number as f64);
                Self::of_amounts(name, ColumnKind::Whole, &sorted_finite(numbers.collect()))
            }
            Times(instants) => {
                let days = Vec::from_iter(instants.iter().map(|&time| time as f64 / DAY as f64));
                Self::of_amounts(name, ColumnKind::Time, &days).dated_like(column)?
            }
            Ids => Self::new(name, ColumnKind::Categorical),
        })
    }
}

/// How FTRL, FM and FFM cut a column's numbers or times.
#[derive(Clone, Copy)]
pub(super) struct Binning {
    pub bins: usize,
    /// Whether these rows may say little of those to come.
    pub is_open_ended: bool,
}

impl Binning {
    /// `kind` is one that has bins.
    pub fn binned(self, name: &str, kind: fn(Vec<f64>) -> ColumnKind, sorted: &[f64]) -> ColumnSpec {
        let origin = origin_of(sorted);
        let distances = Vec::from_iter(sorted.iter().map(|number| number - origin));
        let cut = if self.is_open_ended && are_too_few(sorted) { open_edges } else { edges };
        let edges = cut(&distances, self.bins);
        let review = Review::Bins { bins: self.bins, seen: 0.0, counts: vec![0.0; edges.len() + 1] };
        ColumnSpec { origin, review: Some(review), ..ColumnSpec::new(name, kind(edges)) }
    }

    /// A time's period is itself if times come again; else its date, or a bin's share of a shorter log.
    pub fn calendar(self, name: &str, sorted: &[i128], unit: f64) -> ColumnSpec {
        let span = sorted.last().zip(sorted.first()).map_or(0, |(last, first)| last - first);
        let period = match span {
            _ if distinct_share(sorted.iter().map(|&time| time as u64)) < 0.5 => 1,
            _ if self.is_open_ended || span > 2 * DAY => DAY,
            _ => (span / self.bins as i128).max(1),
        };
        ColumnSpec { unit, ..ColumnSpec::new(name, ColumnKind::Calendar(period as u64)) }
    }

    /// For a column whose kind is not named.
    pub fn spec(self, column: &Column) -> Result<ColumnSpec> {
        let name = &column.name;
        let ids = |review| -> Result<ColumnSpec> {
            let are_distinct = |count| -> Result<bool> {
                let keys = first_keys(column, count)?;
                Ok(keys.len() >= MIN_UNIQUE && distinct_share(keys) >= UNIQUE_SHARE)
            };
            // Most columns repeat within their first values, and are spared the rest.
            let is_unique = column.has_scalars() && are_distinct(MIN_UNIQUE)? && are_distinct(REPEAT_SAMPLE)?;
            Ok(ColumnSpec { is_unique, review, ..ColumnSpec::new(name, ColumnKind::Categorical) })
        };
        use ColumnContent::*;
        match ColumnContent::of(column)? {
            Nothing => ids(Some(Review::Empty { bins: self.bins })),
            Quantities(numbers) => Ok(self.binned(name, ColumnKind::Binned, &numbers)),
            WholeNumbers(_) => ids(Some(Review::Whole { bins: self.bins, sample: Some(Vec::new()) })),
            Times(instants) => {
                let is_known = !self.is_open_ended || instants.first() != instants.last();
                let spec = match is_known && instants.iter().all(|instant| instant % DAY == 0) {
                    true => {
                        ColumnSpec { review: Some(Review::Dates), ..ColumnSpec::new(name, ColumnKind::Dates) }
                    }
                    false => self.calendar(name, &instants, 0.0),
                };
                spec.dated_like(column)
            }
            Ids => ids(None),
        }
    }
}

/// How a model takes quantities and times.
#[derive(Clone, Copy)]
pub enum Encoding {
    /// As bins, for FTRL, FM and FFM. `field_aware` splits a sparse column into its fields.
    Binned { bins: usize, field_aware: bool },
    /// As numbers, for the effects models, which bin them themselves. These also read text as words.
    Continuous,
}

impl Encoding {
    /// How each column of a first batch is read.
    pub fn columns(self, named: &KindOverrides, header: &Header, first: &Table) -> Result<Vec<ColumnSpec>> {
        use NamedKind::*;
        let binning = match self {
            Self::Binned { bins, .. } => Some(Binning { bins, is_open_ended: header.is_open_ended }),
            Self::Continuous => None,
        };
        let spec = |(column, &named): (&Column, &Option<NamedKind>)| {
            let name = &column.name;
            let numbers = || sorted_numbers(column);
            Ok(match (named, binning) {
                _ if column.is_sparse() && matches!(self, Self::Binned { field_aware: true, .. }) => {
                    ensure!(
                        first.columns.len() == 1,
                        "column '{name}' brings its own fields, so FFM cannot take other columns beside it"
                    );
                    ColumnSpec::new(name, ColumnKind::Fields(sparse_fields(column)?))
                }
                _ if column.is_sparse() => ColumnSpec::new(name, ColumnKind::Sparse),
                (Some(Categorical), _) => ColumnSpec {
                    date_format: DateFormat::of_ids(column),
                    ..ColumnSpec::new(name, ColumnKind::Categorical)
                },
                (Some(Numeric), Some(_)) => ColumnSpec::numeric(name, &numbers()?),
                (Some(Numeric), None) => {
                    ColumnSpec { review: None, ..ColumnSpec::numeric(name, &numbers()?) }
                }
                (Some(Binned), Some(binning)) => binning.binned(name, ColumnKind::Binned, &numbers()?),
                (Some(Binned), None) => ColumnSpec::of_amounts(name, ColumnKind::Amount, &numbers()?),
                (Some(Text), _) => ColumnSpec::new(name, ColumnKind::Text),
                (None, Some(binning)) => binning.spec(column)?,
                (None, None) => ColumnSpec::continuous(column)?,
            })
        };
        let named = named.of_features(header)?;
        let mut specs = in_order(first.columns.par_iter().zip(&named).with_max_len(1).map(spec))?;
        let question = |(spec, named): (&ColumnSpec, Option<NamedKind>)| match (&spec.kind, named, self) {
            (ColumnKind::Text, ..) => TextQuestion::WhetherIds,
            (ColumnKind::Categorical, None, Self::Continuous) => TextQuestion::WhetherText,
            _ => TextQuestion::Settled,
        };
        let questions = Vec::from_iter(specs.iter().zip(named).map(question));
        find_text(&mut specs, &questions, first, header.is_open_ended)?;
        Ok(specs)
    }
}
