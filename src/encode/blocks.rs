//! The engine of the encoders that count blocks over all their rows.
//!
//! A row counts once for each item of a list, and its feature is the mean of its items'. So the outputs are
//! dealt into parts by the list columns that they use; with no lists there is one part.

use std::any::Any;
use std::collections::BTreeMap;

use super::counts::Counts;
use super::design::Design;
use super::engine::{Call, Engine, Feature, OutputName};
use super::folds::Folds;
use super::likelihood::Distinct;
use super::plan::Output;
use super::tally::Labels;
use crate::archive::{Archive, Parts, sound};
use crate::data::lists::Exploded;
use crate::data::{Labelled, Table, Value};
use crate::error::{Result, invalid};
use crate::runtime::Job;

#[derive(Clone)]
struct Part {
    /// Where its columns and its outputs are among the design's.
    columns: Vec<usize>,
    outputs: Vec<usize>,
    has_lists: bool,
    counts: Counts,
}

#[derive(Clone)]
pub struct Blocks {
    pub(super) design: Design,
    parts: Vec<Part>,
    rows: usize,
}

fn parts_of(design: &Design) -> Result<Vec<Part>> {
    let mut by_lists: BTreeMap<Vec<&String>, Vec<usize>> = BTreeMap::new();
    for (place, output) in design.outputs.iter().enumerate() {
        let is_used = |list: &&String| {
            let counts_it = matches!(output, Output::Unique(_)) && design.unique.contains(list);
            counts_it || output.blocks().iter().any(|block| block.contains(list))
        };
        let lists = Vec::from_iter(design.lists.iter().filter(is_used));
        if let (Output::Id(_), Some(list)) = (output, lists.first()) {
            return Err(invalid!(
                "column '{list}' holds lists, so a row has no one id in it; leave 'id' out of stats"
            ));
        }
        by_lists.entry(lists).or_default().push(place);
    }
    let places: BTreeMap<String, usize> = design.columns().into_iter().zip(0..).collect();
    let part = |(lists, outputs): (Vec<&String>, Vec<usize>)| {
        let own = design.with_outputs(&outputs);
        Ok(Part {
            columns: own.columns().iter().map(|name| places[name]).collect(),
            counts: Counts::new(own.layout(false)?)?,
            has_lists: !lists.is_empty(),
            outputs,
        })
    };
    by_lists.into_iter().map(part).collect()
}

fn means(exploded: &Exploded, features: Vec<Feature>) -> Vec<Feature> {
    features.into_iter().map(|feature| Feature::Means(exploded.means(&feature.into_floats()))).collect()
}

impl Part {
    fn exploded(&self, table: &Table) -> Result<Option<Exploded>> {
        self.has_lists.then(|| Exploded::of(&table.select(&self.columns))).transpose()
    }

    fn learn(&mut self, rows: &Labelled<f64>, job: &Job) -> Result<()> {
        match self.exploded(&rows.table)?.map(|exploded| exploded.labelled(rows)) {
            Some(own) => self.counts.learn(&own.table, Labels::of(&own), job).map(drop),
            None => self.counts.learn(&rows.table.select(&self.columns), Labels::of(rows), job).map(drop),
        }
    }

    fn fit_transform(
        &mut self,
        rows: &Labelled<f64>,
        folds: Option<&Folds>,
        job: &Job,
    ) -> Result<Vec<Feature>> {
        let Some(exploded) = self.exploded(&rows.table)? else {
            return self.counts.fit_transform(
                &rows.table.select(&self.columns),
                Labels::of(rows),
                folds,
                job,
            );
        };
        let own = exploded.labelled(rows);
        let of = exploded.spread(folds.map_or(&[], |folds| folds.of));
        let folds = folds.map(|folds| Folds::new(&of, folds.count, folds.reach)).transpose()?;
        Ok(means(&exploded, self.counts.fit_transform(&own.table, Labels::of(&own), folds.as_ref(), job)?))
    }

    fn transform(&self, table: &Table, job: &Job) -> Result<Vec<Feature>> {
        match self.exploded(table)? {
            Some(exploded) => Ok(means(&exploded, self.counts.transform(&exploded.table, job)?)),
            None => self.counts.transform(&table.select(&self.columns), job),
        }
    }

    fn transform_one(&self, names: &[String], row: &[Value]) -> Result<Vec<Feature>> {
        let names = Vec::from_iter(self.columns.iter().map(|&place| names[place].clone()));
        let row = Vec::from_iter(self.columns.iter().map(|&place| row[place].clone()));
        if !self.has_lists {
            return self.counts.transform_one(&names, &row);
        }
        let exploded = Exploded::of(&Table::of_row(&names, &row)?)?;
        Ok(means(&exploded, self.counts.transform_few(&exploded.table)?))
    }
}

impl Blocks {
    pub fn new(design: Design) -> Result<Self> {
        Ok(Self { parts: parts_of(&design)?, design, rows: 0 })
    }

    pub fn load(design: Design, archive: &Archive) -> Result<Self> {
        let mut blocks = Self::new(design)?;
        sound("design", !blocks.parts.is_empty())?;
        for (place, part) in blocks.parts.iter_mut().enumerate() {
            let layout = part.counts.layout.clone();
            part.counts = match place {
                0 => Counts::load(layout, archive)?,
                _ => Counts::load(layout, &archive.member(&format!("part.{place}"))?)?,
            };
        }
        blocks.rows = match blocks.parts[0].has_lists {
            true => archive.take_array::<u64, 1>("rows", |rows| rows < 1 << 62)?[0] as usize,
            false => blocks.parts[0].counts.rows,
        };
        Ok(blocks)
    }

    /// The features of each part, in the order of the design.
    fn gathered(&self, by_part: Vec<Vec<Feature>>) -> Vec<Feature> {
        let places = self.parts.iter().flat_map(|part| &part.outputs);
        let mut placed = Vec::from_iter(places.zip(by_part.into_iter().flatten()));
        placed.sort_by_key(|(place, _)| **place);
        placed.into_iter().map(|(_, feature)| feature).collect()
    }
}

impl Engine for Blocks {
    fn columns(&self) -> Vec<String> {
        self.design.columns()
    }

    fn outputs(&self) -> Vec<OutputName> {
        self.design.names()
    }

    fn uses_labels(&self) -> bool {
        self.design.uses_labels()
    }

    fn set_up(&mut self, first: &Table, _: &Job) -> Result<()> {
        let columns = first.columns.iter().zip(self.columns());
        let lists = columns.filter(|(column, _)| column.item_type().is_some() && !column.is_sparse());
        self.design.lists = lists.map(|(_, name)| name).collect();
        if !self.design.lists.is_empty() {
            self.parts = parts_of(&self.design)?;
        }
        Ok(())
    }

    fn check(&self, table: &Table, job: &Job) -> Result<()> {
        self.parts.iter().try_for_each(|part| match part.exploded(table)? {
            Some(exploded) => exploded.table.check_keys(job),
            None => table.select(&part.columns).check_keys(job),
        })
    }

    fn work_per_row(&self) -> usize {
        self.parts.iter().map(|part| part.counts.grouper.node_count()).sum()
    }

    fn learn(&mut self, rows: &Labelled<f64>, _: Call, job: &Job) -> Result<()> {
        self.rows += rows.table.rows;
        self.parts.iter_mut().try_for_each(|part| part.learn(rows, job))
    }

    fn fit_transform(
        &mut self,
        rows: &Labelled<f64>,
        folds: Option<Folds>,
        job: &Job,
    ) -> Result<Vec<Feature>> {
        self.rows += rows.table.rows;
        let by_part = self.parts.iter_mut().map(|part| part.fit_transform(rows, folds.as_ref(), job));
        let by_part = by_part.collect::<Result<_>>()?;
        Ok(self.gathered(by_part))
    }

    fn transform(&self, table: &Table, job: &Job) -> Result<Vec<Feature>> {
        Ok(self.gathered(self.parts.iter().map(|part| part.transform(table, job)).collect::<Result<_>>()?))
    }

    fn transform_one(&self, names: &[String], row: &[Value]) -> Result<Vec<Feature>> {
        match &self.parts[..] {
            [only] if !only.has_lists => only.counts.transform_one(names, row),
            parts => Ok(self
                .gathered(parts.iter().map(|part| part.transform_one(names, row)).collect::<Result<_>>()?)),
        }
    }

    fn absorb(&mut self, other: &dyn Engine) -> Result<bool> {
        let Some(other) = (other as &dyn Any).downcast_ref::<Self>() else { return Ok(false) };
        if self.design != (Design { two_values: self.design.two_values, ..other.design.clone() }) {
            return Ok(false);
        }
        self.rows += other.rows;
        let mut pairs = self.parts.iter_mut().zip(&other.parts);
        pairs.try_for_each(|(ours, theirs)| ours.counts.absorb(&theirs.counts)).map(|()| true)
    }

    fn rows(&self) -> usize {
        self.rows
    }

    fn labels(&self) -> &Distinct {
        &self.parts[0].counts.labels
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>) -> Result<serde_json::Value> {
        self.parts[0].counts.save(parts);
        if self.parts[0].has_lists {
            parts.put("rows", vec![self.rows as u64]);
        }
        for (place, part) in self.parts.iter().enumerate().skip(1) {
            let mut own = Parts::default();
            part.counts.save(&mut own);
            parts.nest(&format!("part.{place}"), own);
        }
        Ok(serde_json::json!(self.design))
    }
}
