//! Named features of one query's candidates.
//!
//! A feature's name is that of its member, a dot, and its own. A saved model lists the names that its trees read,
//! so any other feature may be added without changing its answers. One that has been released must keep its meaning.

use std::fmt::Display;

use crate::error::{Result, invalid};
use crate::simd::*;

/// A row for each candidate, and a column for each feature, in the order that they are added. NaN is missing.
#[derive(Default)]
pub struct FeatureMatrix<'a> {
    /// The candidates.
    pub items: &'a [u32],
    /// The rows of those that the member does not know. Others stand in for them, and their features are missing.
    pub unknown: &'a [usize],
    /// The name of the member that is adding its features.
    pub member: &'static str,
    /// Column after column.
    pub values: Vec<f32>,
    /// Those of the columns. They are slow to form, so only a matrix with no rows has them.
    pub names: Vec<String>,
}

/// The column that each of the `wanted` features has among the `offered`. Names are compared only here, once.
pub fn find_columns(offered: &[String], wanted: &[String]) -> Result<Vec<usize>> {
    let mut columns = Vec::new();
    for name in wanted {
        let column = (0..offered.len()).find(|column| offered[*column] == *name && !columns.contains(column));
        columns
            .push(column.ok_or_else(|| invalid!("it needs the unknown feature '{name}'; upgrade manyhot"))?);
    }
    Ok(columns)
}

impl FeatureMatrix<'_> {
    /// Some columns as a forest takes them: each in turn, padded to whole lines.
    pub fn lines(&self, columns: &[usize]) -> Vec<Line> {
        let rows = self.items.len();
        let chunks = columns.iter().flat_map(|column| self.values[column * rows..][..rows].chunks(LANES));
        chunks.map(|chunk| Line(padded_chunk(chunk))).collect()
    }

    fn push(&mut self, name: impl Display, values: impl ExactSizeIterator<Item = f32>) {
        assert_eq!(values.len(), self.items.len(), "a feature has a value for each candidate");
        self.values.extend(values);
        if self.items.is_empty() {
            self.names.push(format!("{}.{name}", self.member));
        }
    }

    /// Adds a feature from its value for each candidate.
    pub fn add_values(&mut self, name: impl Display, values: impl ExactSizeIterator<Item = f32>) {
        let start = self.values.len();
        self.push(name, values);
        self.unknown.iter().for_each(|row| self.values[start + row] = f32::NAN);
    }

    /// Adds a feature that is a function of the item.
    pub fn add(&mut self, name: impl Display, feature: impl Fn(u32) -> f32) {
        self.add_values(name, self.items.iter().map(|&item| feature(item)));
    }

    /// Adds a feature of the query alone.
    pub fn add_constant(&mut self, name: impl Display, value: f32) {
        self.push(name, std::iter::repeat_n(value, self.items.len()));
    }

    /// Adds `score`, and `rank`: how many of the `rivals` are higher.
    pub fn add_score_and_rank(&mut self, scores: &[f32], rivals: &[f32]) {
        let mut ranks = vec![0.0; scores.len()];
        vectorised!(_ => for rival in rivals {
            ranks.iter_mut().zip(scores).for_each(|(rank, score)| *rank += f32::from(score < rival));
        });
        self.add_values("score", scores.iter().copied());
        self.add_values("rank", ranks.into_iter());
    }
}
