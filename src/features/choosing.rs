//! Deciding, from the first rows, how each column becomes features.

use std::collections::HashMap;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;
use rayon::prelude::*;
use regex_lite::Regex;
use serde::Serialize;

use super::cells::list_parts;
use super::schema::MAX_SPARSE_FIELDS;
use super::{Field, Kind};
use crate::data::{Column, Header, Table, values};
use crate::error::{Result, ensure, invalid};
use crate::runtime::{Job, in_order};
use crate::settings::{Name, Reader};

/// The rows that bins are found from.
pub const SAMPLE_ROWS: usize = 100_000;
const QUESTIONED_ROWS: usize = 2000;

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

fn item_type(column: &Column) -> Option<&DataType> {
    match &column.data_type {
        DataType::List(item) | DataType::LargeList(item) => Some(item.data_type()),
        _ => None,
    }
}

/// The type of a column's values, or of the items of its lists.
pub fn value_type(column: &Column) -> DataType {
    values::plain_type(item_type(column).unwrap_or(&column.data_type))
}

pub fn is_list(column: &Column) -> bool {
    item_type(column).is_some()
}

pub fn is_sparse(column: &Column) -> bool {
    matches!(item_type(column), Some(DataType::Struct(_)))
}

/// The finite numbers of a column's first rows, ascending.
pub fn sorted_numbers(column: &Column) -> Result<Vec<f64>> {
    let mut numbers = Vec::new();
    for (start, piece) in column.pieces(0..column.rows().min(SAMPLE_ROWS)) {
        match list_parts(&piece) {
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

/// Speaks up where text that is about to be taken for ids looks like quantities.
pub fn question_ids(column: &Column, job: &Job) -> Result<()> {
    if !values::plain_type(&column.data_type).is_string() {
        return Ok(());
    }
    let first_rows = Vec::from_iter(0..column.rows().min(QUESTIONED_ROWS) as u32);
    let cells = values::cast(&column.take(&first_rows)?, &DataType::LargeUtf8)?;
    let cells: Vec<&str> = cells.as_string::<i64>().iter().flatten().collect();
    let could_be_fraction =
        |cell: &&str| cell.contains([',', '.']) && cell.ends_with(|last: char| last.is_ascii_digit());
    if !cells.iter().any(could_be_fraction) {
        return Ok(());
    }
    let number = Regex::new(r"^-?\d[\d.]*(,\d+)*(\.\d+)?$").expect("the pattern is valid");
    let fraction = Regex::new(r"^-?\d+[.,]\d*[1-9]\d*$").expect("the pattern is valid");
    let name = &column.name;
    let no_number = cells.iter().find(|cell| !number.is_match(cell));
    if let (Some(example), None) = (cells.iter().find(|cell| cell.contains(',')), no_number) {
        return Err(invalid!(
            "column '{name}' holds numbers written like '{example}'; read decimal commas with decimal=\",\", \
             remove thousands separators, or name the column in categorical= if these are ids"
        ));
    }
    let fractions = Vec::from_iter(cells.iter().filter(|cell| fraction.is_match(cell)));
    if 4 * fractions.len() > cells.len() {
        let cause = no_number
            .map_or("is text, or holds some further on".to_owned(), |cell| format!("also holds '{cell}'"));
        job.warn(format!(
            "column '{name}' holds numbers such as {}, but is taken for ids because it {cause}; \
             name it in binned= if these are quantities, or in categorical= if not",
            fractions[0]
        ));
    }
    Ok(())
}

/// How many fields the entries of a sparse column have. Without fields, each index is one.
fn sparse_fields(column: &Column) -> Result<usize> {
    let mut largest: f64 = 0.0;
    for lists in column.chunks().iter().filter_map(|chunk| list_parts(chunk)) {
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
    fn kind(&self, column: &Column, role: Option<Role>, job: &Job) -> Result<Kind> {
        let may_have_fractions = value_type(column).is_numeric() && !value_type(column).is_integer();
        Ok(match role {
            _ if is_sparse(column) && self.field_aware => Kind::Fields(sparse_fields(column)?),
            _ if is_sparse(column) => Kind::Sparse,
            Some(Role::Numeric) => Kind::Numeric,
            Some(Role::Categorical) => Kind::Categorical,
            Some(Role::Binned) => Kind::Binned(edges(&sorted_numbers(column)?, self.bins)),
            None if may_have_fractions => match sorted_numbers(column)? {
                numbers if numbers.iter().all(|number| number.fract() == 0.0) => Kind::Categorical,
                numbers => Kind::Binned(edges(&numbers, self.bins)),
            },
            None => question_ids(column, job).map(|()| Kind::Categorical)?,
        })
    }

    pub fn columns(&self, roles: &Roles, header: &Header, first: &Table, job: &Job) -> Result<Vec<Field>> {
        for column in first.columns.iter().filter(|column| self.field_aware && is_sparse(column)) {
            ensure!(
                first.columns.len() == 1,
                "column '{}' brings its own fields, so FFM cannot take other columns beside it",
                column.name
            );
        }
        let columns = first.columns.par_iter().zip(roles.of_features(header)?);
        in_order(columns.map(|(column, role)| {
            Ok(Field { name: column.name.clone(), kind: self.kind(column, role, job)? })
        }))
    }
}
