//! Rows to score, in any of the forms that they arrive in.

use super::{Rows, Schema};
use crate::data::{Key, TableView};
use crate::error::{Result, ensure};

/// How a model turns the keys of each field into the ids of encoded rows.
pub trait Numbering {
    type Id: Copy + Default;

    fn id(&self, field: usize, key: Key) -> Self::Id;

    fn ids(&self, field: usize, keys: &[Key]) -> Vec<Self::Id> {
        keys.iter().map(|&key| self.id(field, key)).collect()
    }
}

/// Encoded rows, which may all be the same in some fields.
pub struct Encoded<Id = u32> {
    pub rows: Rows<Id>,
    /// For each field, whether that is so. Empty if it is for none.
    pub(super) is_shared: Vec<bool>,
}

impl<Id> Encoded<Id> {
    #[inline]
    pub fn varies(&self, field: usize) -> bool {
        self.is_shared.get(field) != Some(&true)
    }
}

impl Schema {
    /// It takes in no new value, and needs no thread pool.
    #[inline]
    pub fn encode_view<N: Numbering + ?Sized>(
        &self,
        input: &TableView,
        numbering: &N,
    ) -> Result<Encoded<N::Id>> {
        let id_of = |field, key| numbering.id(field, key);
        let ids_of = |field, keys: &[Key]| numbering.ids(field, keys);
        if input.rows == 1 && input.shares_all() {
            ensure!(input.columns.len() == self.columns.len(), "expected {} columns", self.columns.len());
            let rows = self.encode_given(input.columns.iter().map(|column| column.shared()), id_of)?;
            return Ok(Encoded { rows, is_shared: Vec::new() });
        }
        self.encode_candidates(input, id_of, ids_of)
    }
}
