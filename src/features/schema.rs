//! How all the columns of a model become features.

use serde::{Deserialize, Serialize};

use super::{ColumnKind, ColumnSpec, FieldKind};
use crate::archive::sound;
use crate::data::TextRules;
use crate::error::{Result, ensure};
use crate::formats::sparse_text::MAX_FIELD;

pub(super) const MAX_SPARSE_FIELDS: usize = MAX_FIELD as usize + 1;
/// What a sparse column is taken to hold in a row. A guess too low overshoots, and one too high learns slowly.
const SPARSE_FEATURES: usize = 16;
/// More features than these lower the rate no further, or a wide model would hardly learn.
const MOST_RATED_FEATURES: usize = 64;

#[derive(Clone, Copy)]
pub struct FieldInfo {
    pub column: usize,
    pub kind: FieldKind,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Schema {
    pub columns: Vec<ColumnSpec>,
    /// The fields of each cross that the settings name.
    pub crosses: Vec<Vec<usize>>,
    pub(super) text_rules: TextRules,
    /// Whether it was decided from a first batch that may say little of the rows to come.
    pub is_open_ended: bool,
    /// The bits of hash by which the effects models tell a column's values apart.
    pub id_bits: u32,
}

impl Schema {
    pub fn new(columns: Vec<ColumnSpec>, crosses: Vec<Vec<usize>>) -> Self {
        Self { columns, crosses, text_rules: TextRules::Current, is_open_ended: false, id_bits: u64::BITS }
    }

    pub fn fields(&self) -> usize {
        self.columns.iter().map(|column| column.kind.fields()).sum()
    }

    /// The rate at which a regressor steps each of a row's features, so that together they move its score by about
    /// `whole`.
    pub fn rate_for(&self, whole: f64) -> f64 {
        let features = |column: &ColumnSpec| match column.kind {
            ColumnKind::Sparse => SPARSE_FEATURES,
            _ => column.kind.fields(),
        };
        let count = self.columns.iter().map(features).sum::<usize>() + self.crosses.len();
        whole / (count.clamp(2, MOST_RATED_FEATURES) as f64).sqrt()
    }

    pub fn field_names(&self) -> Vec<String> {
        let infos = self.field_infos();
        let name = |(field, &FieldInfo { column, kind }): (usize, &FieldInfo)| {
            let ColumnSpec { name, kind: column_kind, .. } = &self.columns[column];
            match (kind, column_kind) {
                // Such a column is the only one.
                (_, ColumnKind::Fields(_)) => format!("field {field}"),
                (FieldKind::Hour, _) => format!("{name}:hour"),
                (FieldKind::Weekday, _) => format!("{name}:weekday"),
                (FieldKind::Date, _) => format!("{name}:date"),
                (FieldKind::FirstWord, _) => format!("{name}:first"),
                (FieldKind::LastWord, _) => format!("{name}:last"),
                (FieldKind::Words, _) => {
                    let is_last = infos.get(field + 1).is_none_or(|next| next.column != column);
                    format!("{name}:{}", if is_last { "pairs" } else { "words" })
                }
                _ => name.clone(),
            }
        };
        infos.iter().enumerate().map(name).collect()
    }

    pub fn field_infos(&self) -> Vec<FieldInfo> {
        let infos = |(column, spec): (usize, &ColumnSpec)| {
            let kinds = spec.kind.field_kinds().iter().cycle().take(spec.kind.fields());
            kinds.map(move |&kind| FieldInfo { column, kind })
        };
        self.columns.iter().enumerate().flat_map(infos).collect()
    }

    pub fn check(&self) -> Result<()> {
        let sane = self.columns.iter().all(|column| (1..=MAX_SPARSE_FIELDS).contains(&column.kind.fields()));
        sound("id_bits", (1..=u64::BITS).contains(&self.id_bits))?;
        sound("columns", self.columns.iter().all(ColumnSpec::is_sound))?;
        ensure!(sane && (1..=1 << 20).contains(&self.fields()), "a model needs from 1 to 2^20 fields");
        Ok(())
    }
}
