//! How each column becomes features.

use serde::{Deserialize, Serialize};

use super::aspects::{FieldInfo, amount_key};
use crate::archive::sound;
use crate::data::key::{MISSING, whole};
use crate::data::{Dating, Key, Table, TextRules};
use crate::error::{Result, ensure};

/// Quantities are capped here, so that their products and squares stay finite.
pub const MAX_QUANTITY: f32 = 1e12;
pub(super) const MAX_SPARSE_FIELDS: usize = 1 << 15;

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Categorical,
    Numeric,
    /// The ascending upper edge of each bin but the last.
    Binned(Vec<f64>),
    /// Lists of (index, value) or (field, index, value), as one field.
    Sparse,
    /// Such lists, split into this many fields. Without a field, each index is one.
    Fields(usize),
    /// A number, kept for the learner to bin.
    Amount,
    /// Whole numbers, both as ids and as amounts.
    Whole,
    /// The hour, the weekday and the date of an instant, and its amount.
    Time,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Field {
    pub name: String,
    pub kind: Kind,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Schema {
    pub columns: Vec<Field>,
    /// The fields of each cross that the settings name.
    pub crosses: Vec<Vec<usize>>,
    pub(super) text_rules: TextRules,
    /// Whether it was decided from a first batch that may say little of the rows to come.
    pub is_open_ended: bool,
    /// The bits of hash by which the effects models tell a column's values apart.
    pub id_bits: u32,
    /// For each column, how it is read if it held dates or times in `fit`.
    datings: Vec<Option<Dating>>,
}

const INFINITY: &str = "the value is infinity; replace it with a finite number or a null";

/// What a number in a map multiplies its key's weight by. At 0, as where it is missing, the item is left out.
pub(super) fn pair_value(number: f64) -> std::result::Result<f32, &'static str> {
    match number {
        _ if number.is_nan() => Ok(0.0),
        _ if number.is_infinite() => Err(INFINITY),
        _ => Ok((number as f32).clamp(-MAX_QUANTITY, MAX_QUANTITY)),
    }
}

/// Edges are compared as 32-bit floats, so that a number and its float32 copy share a bin.
#[inline]
pub fn bin_of(edges: &[f64], number: f64) -> usize {
    edges.partition_point(|&edge| (edge as f32) < number as f32)
}

impl Kind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Categorical => "categorical",
            Self::Numeric => "numeric",
            Self::Binned(_) => "binned",
            Self::Sparse => "sparse",
            Self::Fields(_) => "fields",
            Self::Amount => "quantity",
            Self::Whole => "whole numbers",
            Self::Time => "time",
        }
    }

    pub fn fields(&self) -> usize {
        match self {
            Self::Fields(count) => *count,
            Self::Whole => 2,
            Self::Time => 4,
            _ => 1,
        }
    }

    /// The feature for a number in a numeric or binned column.
    #[inline]
    pub(super) fn quantity(&self, number: f64) -> std::result::Result<(Key, f32), &'static str> {
        match self {
            _ if number.is_nan() => Ok((MISSING, 1.0)),
            _ if number.is_infinite() => Err(INFINITY),
            Self::Binned(edges) => Ok((whole(bin_of(edges, number) as i64), 1.0)),
            Self::Amount => Ok((amount_key(number), 1.0)),
            _ => Ok((whole(1), (number as f32).clamp(-MAX_QUANTITY, MAX_QUANTITY))),
        }
    }
}

impl Schema {
    pub fn new(columns: Vec<Field>, crosses: Vec<Vec<usize>>) -> Self {
        Self {
            columns,
            crosses,
            text_rules: TextRules::Current,
            is_open_ended: false,
            id_bits: u64::BITS,
            datings: Vec::new(),
        }
    }

    /// Notes which columns hold dates or times, so that later rows are read as such however they spell them.
    pub fn note_dates(&mut self, first: &Table) {
        let datings = self.columns.iter().zip(&first.columns).map(|(field, column)| match field.kind {
            Kind::Time => Dating::of_times(column),
            Kind::Categorical => Dating::of_ids(column),
            _ => None,
        });
        self.datings = datings.collect();
    }

    #[inline]
    pub(super) fn dating(&self, place: usize) -> Option<Dating> {
        self.datings.get(place).copied().flatten()
    }

    pub fn fields(&self) -> usize {
        self.columns.iter().map(|column| column.kind.fields()).sum()
    }

    /// The rate at which a regressor steps each of a row's features, so that together they move its score by about
    /// `whole`. A sparse column is taken to hold sixteen.
    pub fn rate_for(&self, whole: f64) -> f64 {
        let features =
            |column: &Field| if let Kind::Sparse = column.kind { 16 } else { column.kind.fields() };
        whole
            / ((self.columns.iter().map(features).sum::<usize>() + self.crosses.len()).clamp(2, 64) as f64)
                .sqrt()
    }

    pub fn field_names(&self) -> Vec<String> {
        let names = |column: &Field| match column.kind {
            Kind::Fields(count) => (0..count).map(|field| format!("field {field}")).collect(),
            _ => Vec::from_iter(
                column.kind.aspects().iter().map(|aspect| column.name.clone() + aspect.suffix()),
            ),
        };
        self.columns.iter().flat_map(names).collect()
    }

    pub fn field_infos(&self) -> Vec<FieldInfo> {
        let infos = |(column, field): (usize, &Field)| {
            field.kind.aspects().into_iter().map(move |aspect| FieldInfo { column, aspect })
        };
        self.columns.iter().enumerate().flat_map(infos).collect()
    }

    pub fn check(&self) -> Result<()> {
        let sane = self.columns.iter().all(|column| (1..=MAX_SPARSE_FIELDS).contains(&column.kind.fields()));
        sound("id_bits", (1..=u64::BITS).contains(&self.id_bits))?;
        ensure!(sane && (1..=1 << 20).contains(&self.fields()), "a model needs from 1 to 2^20 fields");
        Ok(())
    }
}
