//! Deciding, from the first rows, how each column becomes features.

use std::collections::HashMap;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;
use rayon::prelude::*;
use serde::Serialize;

use super::schema::MAX_SPARSE_FIELDS;
use super::{Field, Kind, questions};
use crate::data::key::{self, MISSING};
use crate::data::lists::Lists;
use crate::data::{Column, Header, Keys, Table, times, values};
use crate::error::{Result, ensure, invalid};
use crate::runtime::{Job, in_order};
use crate::settings::{Name, Reader};

/// The rows that bins are found from.
pub const SAMPLE_ROWS: usize = 100_000;
const MIN_ROWS_TO_BIN: usize = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Numeric,
    Binned,
    Categorical,
}

/// The columns whose kind the user has named.
#[derive(Clone, Serialize)]
pub struct Roles {
    numeric: Option<Vec<Name>>,
    binned: Option<Vec<Name>>,
    categorical: Option<Vec<Name>>,
}

impl Role {
    fn name(self) -> &'static str {
        match self {
            Self::Numeric => "numeric",
            Self::Binned => "binned",
            Self::Categorical => "categorical",
        }
    }
}

impl Roles {
    pub fn read<'a>(given: &'a Reader<'a>) -> Result<Self> {
        Ok(Self {
            numeric: given.optional_names("numeric")?,
            binned: given.optional_names("binned")?,
            categorical: given.optional_names("categorical")?,
        })
    }

    /// The role, if any, of each feature column.
    pub fn of_features(&self, header: &Header) -> Result<Vec<Option<Role>>> {
        let places: HashMap<&String, usize> = header.features.iter().zip(0..).collect();
        let mut roles: Vec<Option<Role>> = vec![None; places.len()];
        let named = [
            (Role::Numeric, &self.numeric),
            (Role::Binned, &self.binned),
            (Role::Categorical, &self.categorical),
        ];
        for (role, names) in named {
            for name in header.resolve_all(names.as_deref().unwrap_or_default())? {
                let refusal = |is: &str| invalid!("column '{name}' cannot be {}: it is {is}", role.name());
                let &place = places.get(&name).ok_or_else(|| refusal("no feature"))?;
                if let Some(earlier) = roles[place].replace(role) {
                    return Err(refusal(earlier.name()));
                }
            }
        }
        Ok(roles)
    }
}

/// The type of a column's values, or of the items of its lists.
pub fn value_type(column: &Column) -> DataType {
    values::plain_type(column.item_type().unwrap_or(&column.data_type))
}

/// The finite numbers of a column's first rows, ascending.
pub fn sorted_numbers(column: &Column) -> Result<Vec<f64>> {
    let mut numbers = Vec::new();
    for (start, piece) in column.pieces(0..column.rows().min(SAMPLE_ROWS)) {
        match Lists::of(&piece) {
            Some(lists) => {
                column.push_numbers(&lists.items, &|item| start + lists.row_of(item), &mut numbers)?
            }
            None => column.push_numbers(&piece, &|row| start + row, &mut numbers)?,
        }
    }
    numbers.retain(|number| number.is_finite());
    numbers.sort_unstable_by(f64::total_cmp);
    Ok(numbers)
}

/// Quantiles. Each is a value that occurs, so a column of few values gets a bin for each.
pub fn edges(sorted: &[f64], bins: usize) -> Vec<f64> {
    let Some(&largest) = sorted.last() else { return Vec::new() };
    let quantile =
        |bin: usize| sorted[(sorted.len() as f64 * (bin as f64 / bins as f64) - 1.0).ceil() as usize];
    let mut edges: Vec<f64> = (1..bins).map(quantile).filter(|&edge| edge < largest).collect();
    edges.dedup();
    edges
}

/// Edges for a column of which too little is known yet: its quantiles, and steps that widen with the distance
/// from its middle, so that whatever comes is told apart.
pub fn open_edges(sorted: &[f64], bins: usize) -> Vec<f64> {
    let middle = sorted.get(sorted.len() / 2).copied().unwrap_or(0.0);
    let unit = if middle == 0.0 { 1.0 } else { middle.abs() };
    let distances = (-28..=40).map(|step| unit * (f64::from(step) / 2.0).exp2());
    let mut all = edges(sorted, bins);
    all.extend(distances.flat_map(|distance| [middle - distance, middle + distance]));
    all.retain(|&edge| (edge as f32).is_finite());
    all.sort_by(f64::total_cmp);
    all.dedup();
    all
}

/// Whether some numbers are too few, or too alike, for their quantiles to serve later rows.
pub fn are_too_few(sorted: &[f64]) -> bool {
    sorted.len() < MIN_ROWS_TO_BIN || sorted.first() == sorted.last()
}

/// How many fields the entries of a sparse column have. Without fields, each index is one.
fn sparse_fields(column: &Column) -> Result<usize> {
    let mut largest: f64 = 0.0;
    for lists in column.chunks().iter().filter_map(|chunk| Lists::of(chunk)) {
        let entries = lists.items.as_struct();
        let fields: Option<&ArrayRef> = entries.column_by_name("field").or(entries.column_by_name("index"));
        if let Some(fields) = fields {
            let fields = Column::of(&column.name, fields.clone()).numbers(0..fields.len())?;
            largest = fields.into_iter().fold(largest, f64::max);
        }
    }
    Ok((largest as usize).saturating_add(1).min(MAX_SPARSE_FIELDS))
}

/// The rule of FTRL, FM and FFM: every column is ids, but for numbers with fractions, which are binned.
pub struct Choice {
    pub bins: usize,
    /// Whether a sparse column is split into its fields.
    pub field_aware: bool,
}

impl Choice {
    fn kind(&self, column: &Column, role: Option<Role>, header: &Header, job: &Job) -> Result<Kind> {
        let may_have_fractions = value_type(column).is_numeric() && !value_type(column).is_integer();
        let is_unsure = |numbers: &[f64]| header.is_open_ended && are_too_few(numbers);
        let binned = |numbers: &[f64]| {
            Kind::Binned(if is_unsure(numbers) {
                open_edges(numbers, self.bins)
            } else {
                edges(numbers, self.bins)
            })
        };
        Ok(match role {
            _ if column.is_sparse() && self.field_aware => Kind::Fields(sparse_fields(column)?),
            _ if column.is_sparse() => Kind::Sparse,
            Some(Role::Numeric) => questions::scale(column, job).map(|()| Kind::Numeric)?,
            Some(Role::Categorical) => Kind::Categorical,
            Some(Role::Binned) => binned(&sorted_numbers(column)?),
            None if may_have_fractions => {
                let numbers = sorted_numbers(column)?;
                if numbers.iter().any(|number| number.fract() != 0.0) {
                    return Ok(binned(&numbers));
                } else if is_unsure(&numbers) {
                    questions::whole_so_far(column, job);
                }
                Kind::Categorical
            }
            None => {
                questions::quantities(column, job)?;
                questions::row_ids(column, job)?;
                Kind::Categorical
            }
        })
    }

    pub fn columns(&self, roles: &Roles, header: &Header, first: &Table, job: &Job) -> Result<Vec<Field>> {
        for column in first.columns.iter().filter(|column| self.field_aware && column.is_sparse()) {
            ensure!(
                first.columns.len() == 1,
                "column '{}' brings its own fields, so FFM cannot take other columns beside it",
                column.name
            );
        }
        let columns = first.columns.par_iter().zip(roles.of_features(header)?);
        in_order(columns.map(|(column, role)| {
            Ok(Field { name: column.name.clone(), kind: self.kind(column, role, header, job)? })
        }))
    }
}

/// What the values of a column are, whatever type they came in.
fn kind_by_values(column: &Column, job: &Job) -> Result<Kind> {
    let kind = value_type(column);
    let is_real = kind.is_numeric() && !kind.is_integer();
    if is_real && sorted_numbers(column)?.iter().any(|number| number.fract() != 0.0 || number.abs() > 9e15) {
        return Ok(Kind::Amount);
    }
    if column.item_type().is_some() || column.is_map() {
        return Ok(Kind::Categorical);
    } else if times::is_instant(&kind) {
        return Ok(Kind::Time);
    }
    questions::quantities(column, job)?;
    let sample = 0..column.rows().min(SAMPLE_ROWS);
    let mut keys = Keys::default();
    column.push_keys(sample, &mut keys)?;
    keys.keys.retain(|&key| key != MISSING);
    Ok(match &keys.keys[..] {
        [] => Kind::Categorical,
        keys if keys.iter().all(|&key| key::as_whole(key).is_some()) => Kind::Whole,
        _ if column.holds_times()? => Kind::Time,
        _ => Kind::Categorical,
    })
}

/// The rule of the effects models, which bin quantities themselves.
pub fn for_effects(roles: &Roles, header: &Header, first: &Table, job: &Job) -> Result<Vec<Field>> {
    let field = |(column, role): (&Column, Option<Role>)| {
        let kind = match role {
            _ if column.is_sparse() => Kind::Sparse,
            Some(Role::Numeric) => Kind::Numeric,
            Some(Role::Binned) => Kind::Amount,
            Some(Role::Categorical) => Kind::Categorical,
            None => kind_by_values(column, job)?,
        };
        Ok(Field { name: column.name.clone(), kind })
    };
    in_order(first.columns.par_iter().zip(roles.of_features(header)?).map(field))
}
