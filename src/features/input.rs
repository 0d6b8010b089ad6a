//! Rows to score, in any of the forms that they arrive in.

use std::ops::Range;

use super::{Rows, Schema};
use crate::data::{Candidates, Key, Table, Value};
use crate::error::Result;

pub enum Input<'a> {
    Block(&'a Table, Range<usize>),
    One(&'a [Value<'a>]),
    Candidates(&'a Candidates<'a>),
}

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
    pub fn encode_input<N: Numbering + ?Sized>(
        &self,
        input: &Input,
        numbering: &N,
    ) -> Result<Encoded<N::Id>> {
        let id_of = |field, key| numbering.id(field, key);
        let ids_of = |field, keys: &[Key]| numbering.ids(field, keys);
        let rows = match input {
            Input::Block(table, rows) => self.encode(table, rows.clone(), ids_of)?,
            Input::One(row) => self.encode_one(row, id_of)?,
            Input::Candidates(candidates) => return self.encode_candidates(candidates, id_of, ids_of),
        };
        Ok(Encoded { rows, is_shared: Vec::new() })
    }
}
