//! The features of rows that share a context, whose values are looked up only once.

use super::cells::check_size;
use super::{Encoded, FieldFeatures, Rows, Schema};
use crate::data::{ColumnView, Key, TableView};
use crate::error::{Result, ensure};

impl Schema {
    pub(super) fn encode_candidates<Id: Copy + Default>(
        &self,
        candidates: &TableView,
        id_of: impl Fn(usize, Key) -> Id,
        ids_of: impl Fn(usize, &[Key]) -> Vec<Id>,
    ) -> Result<Encoded<Id>> {
        let TableView { columns, rows } = candidates;
        ensure!(columns.len() == self.columns.len(), "expected {} columns", self.columns.len());
        let shared = columns.iter().map(ColumnView::shared);
        let context = self.encode_given(shared, id_of)?;
        check_size(*rows, rows * context.ids.len())?;
        let mut cells: Vec<FieldFeatures> = Vec::with_capacity(context.fields);
        let mut ids: Vec<Vec<Id>> = Vec::with_capacity(context.fields);
        let mut is_shared = Vec::with_capacity(context.fields);
        for (place, supply) in columns.iter().enumerate() {
            let fields = cells.len()..cells.len() + self.columns[place].kind.fields();
            is_shared.resize(fields.end, matches!(supply, ColumnView::Shared(_)));
            if let ColumnView::PerRow(column) = supply {
                self.extract_column(place, column, 0..*rows, &mut cells)?;
                ids.extend(fields.map(|field| ids_of(field, &cells[field].keys.keys)));
                continue;
            }
            for features in fields.map(|field| context.field(0, field)) {
                let mut repeated = FieldFeatures::default();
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
        Ok(Encoded { rows: Rows::assemble(*rows, &cells, &ids), is_shared })
    }
}
