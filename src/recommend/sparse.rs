//! Scores that are a product of two sparse matrices.

use std::borrow::Cow;

use super::padding::Padding;
use crate::data::Pairs;
use crate::error::Result;
use crate::rank::{Scores, Shortlist, Sums};
use crate::runtime::{Job, Spare};

pub(super) struct Products<'a> {
    /// For each query, a weight for some rows of the matrix.
    pub rows: Cow<'a, Pairs>,
    pub matrix: &'a Pairs,
    /// Without it, a column that none of those rows has is not ranked.
    pub padding: Option<&'a Padding>,
    pub spare: &'a Spare<Sums>,
}

impl Scores for Products<'_> {
    fn queries(&self) -> usize {
        self.rows.rows()
    }

    fn items(&self) -> usize {
        self.matrix.columns
    }

    fn offer(&self, queries: &[u32], shortlists: &mut [Shortlist], job: &Job) -> Result<()> {
        let offer_each = |sums: &mut Sums| {
            for (&query, shortlist) in queries.iter().zip(shortlists) {
                job.check()?;
                sums.set_to_rows(
                    self.matrix,
                    self.rows.row(query as usize),
                    self.rows.values_of(query as usize),
                );
                sums.touched().iter().for_each(|&column| shortlist.offer(column, sums.get(column)));
                if let Some(padding) = self.padding {
                    padding.offer(sums, self.rows.span(query as usize).len(), shortlist);
                }
            }
            Ok(())
        };
        self.spare.lend(|| Sums::new(self.matrix.columns), offer_each)
    }
}

/// Scores that are the rows of a sparse matrix. What a row lacks is not ranked.
pub(super) struct Rows<'a>(pub &'a Pairs);

impl Scores for Rows<'_> {
    fn queries(&self) -> usize {
        self.0.rows()
    }

    fn items(&self) -> usize {
        self.0.columns
    }

    fn offer(&self, queries: &[u32], shortlists: &mut [Shortlist], _: &Job) -> Result<()> {
        for (&query, shortlist) in queries.iter().zip(shortlists) {
            let row = query as usize;
            self.0.entries(row..row + 1).for_each(|pair| shortlist.offer(pair.column, pair.value));
        }
        Ok(())
    }
}
