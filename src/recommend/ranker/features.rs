//! Named features of one query's candidates.
//!
//! A feature's name is that of its member, a dot, and its own. A saved model lists the names that its trees read,
//! so any other feature may be added without changing its answers. One that has been released must keep its meaning.

use std::fmt::Display;

use crate::error::{Result, invalid};
use crate::simd::*;

/// Which of the members' features the trees read, and as which column. Names are compared only here, once.
#[derive(Default)]
pub struct FeatureColumns {
    /// For each feature, in the order that they are added.
    columns: Vec<Option<usize>>,
    width: usize,
}

impl FeatureColumns {
    pub fn new(offered: &[String], wanted: &[String]) -> Result<Self> {
        let mut columns = vec![None; offered.len()];
        for (column, name) in wanted.iter().enumerate() {
            let place = (0..offered.len()).find(|&place| offered[place] == *name && columns[place].is_none());
            columns[place
                .ok_or_else(|| invalid!("it needs the unknown feature '{name}'; upgrade manyhot"))?] =
                Some(column);
        }
        Ok(Self { columns, width: wanted.len() })
    }
}

/// A row for each candidate, and a column for each feature that the trees read. NaN is missing.
pub struct FeatureMatrix<'a> {
    /// The candidates.
    pub items: &'a [u32],
    /// The name of the member that is adding its features.
    pub member: &'static str,
    /// Each column in turn, padded to whole lines.
    pub lines: Vec<Line>,
    /// The features that were added after all that the `FeatureColumns` know: all of them, if those are empty.
    pub unknown_names: Vec<String>,
    columns: std::slice::Iter<'a, Option<usize>>,
}

impl<'a> FeatureMatrix<'a> {
    pub fn new(items: &'a [u32], FeatureColumns { columns, width }: &'a FeatureColumns) -> Self {
        let lines = vec![Line::default(); width * items.len().div_ceil(LANES)];
        Self { items, member: "", lines, unknown_names: Vec::new(), columns: columns.iter() }
    }

    pub fn lines_a_column(&self) -> usize {
        self.items.len().div_ceil(LANES)
    }

    pub fn row(&self, row: usize) -> impl Iterator<Item = f32> {
        floats(&self.lines)[row..].iter().step_by(self.lines_a_column() * LANES).copied()
    }

    /// Adds a feature from its value for each candidate. Values that the trees do not read are never drawn.
    pub fn add_values(&mut self, name: impl Display, values: impl IntoIterator<Item = f32>) {
        match self.columns.next() {
            Some(&Some(column)) => {
                let length = self.lines_a_column();
                let cells = floats_mut(&mut self.lines[column * length..][..length]);
                cells.iter_mut().zip(values).for_each(|(cell, value)| *cell = value);
            }
            Some(None) => {}
            None => self.unknown_names.push(format!("{}.{name}", self.member)),
        }
    }

    /// Adds a feature that is a function of the item.
    pub fn add(&mut self, name: impl Display, feature: impl Fn(u32) -> f32) {
        self.add_values(name, self.items.iter().map(|&item| feature(item)));
    }

    /// Adds a feature of the query alone.
    pub fn add_constant(&mut self, name: impl Display, value: f32) {
        self.add(name, |_| value);
    }

    /// Adds `score`, and `rank`: how many of the `rivals` are higher.
    pub fn add_score_and_rank(&mut self, scores: &[f32], rivals: &[f32]) {
        let ranks = |scores: &[f32]| {
            let mut line = Line::default();
            vectorised!(simd => {
                let scores = padded(simd, scores);
                let mut ranks = f32x16::splat(simd, 0.0);
                for &rival in rivals {
                    ranks = scores.simd_lt(rival).select(ranks + 1.0, ranks);
                }
                line.store(ranks);
            });
            line.0
        };
        self.add_values("score", scores.iter().copied());
        self.add_values("rank", scores.chunks(LANES).flat_map(ranks));
    }
}
