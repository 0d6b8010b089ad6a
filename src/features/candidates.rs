//! The features of rows that share a context, whose values are looked up only once.

use super::cells::check_size;
use super::{Cells, Rows, Schema};
use crate::data::{Candidates, Key, Supply};
use crate::error::{Result, ensure};

/// Rows that are the same in some fields.
pub struct Alike {
    pub rows: Rows,
    /// For each field, whether the rows may differ in it.
    pub varies: Vec<bool>,
}

impl Schema {
    pub fn encode_candidates(
        &self,
        candidates: &Candidates,
        id_of: impl Fn(usize, Key) -> u32,
        ids_of: impl Fn(usize, &[Key]) -> Vec<u32>,
    ) -> Result<Alike> {
        let Candidates { columns, rows } = candidates;
        ensure!(columns.len() == self.columns.len(), "expected {} columns", self.columns.len());
        let shared =
            columns.iter().map(|supply| if let Supply::Shared(value) = supply { Some(*value) } else { None });
        let context = self.encode_given(shared, id_of)?;
        check_size(*rows, rows * context.ids.len())?;
        let mut cells: Vec<Cells> = Vec::with_capacity(context.fields);
        let mut ids: Vec<Vec<u32>> = Vec::with_capacity(context.fields);
        let mut varies = Vec::with_capacity(context.fields);
        for (place, supply) in columns.iter().enumerate() {
            let fields = cells.len()..cells.len() + self.columns[place].kind.fields();
            varies.resize(fields.end, matches!(supply, Supply::Own(_)));
            if let Supply::Own(column) = supply {
                self.extract_column(place, column, 0..*rows, &mut cells)?;
                ids.extend(fields.map(|field| ids_of(field, &cells[field].keys.keys)));
                continue;
            }
            for features in fields.map(|field| context.field(0, field)) {
                let mut repeated = Cells::default();
                if features.clone().any(|at| context.value(at) != 1.0) {
                    repeated.values = context.values[features.clone()].repeat(*rows);
                }
                if features.len() != 1 {
                    repeated.ends = (1..=*rows).map(|row| (row * features.len()) as u32).collect();
                }
                cells.push(repeated);
                ids.push(context.ids[features].repeat(*rows));
            }
        }
        Ok(Alike { rows: Rows::assemble(*rows, &cells, &ids), varies })
    }
}
