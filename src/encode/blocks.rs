//! The engine of the encoders that count blocks over all their rows.
//!
//! A row counts once for each item of a list, and its feature is the mean of its items'. So the outputs are
//! dealt into parts by the list columns that they use; with no lists there is one part.

use std::any::Any;
use std::collections::{BTreeMap, HashMap};

use super::cells::{Numbered, cells};
use super::copies::{Copies, are_plainly_events};
use super::counts::Counts;
use super::design::Design;
use super::engine::{Assigned, Call, Context, Engine, Feature, OutputName, Standing};
use super::folds::Folds;
use super::likelihood::Distinct;
use super::plan::Output;
use super::tally::Labels;
use crate::archive::{Archive, Parts, sound};
use crate::data::key::MISSING;
use crate::data::lists::Exploded;
use crate::data::{Column, Labelled, Table, Value};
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

/// The rows that a part has just learned.
struct Learned {
    exploded: Option<(Exploded, Labelled<f64>)>,
    /// Their ids, by node.
    ids: Vec<Vec<u32>>,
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

    fn learn(&mut self, rows: &Labelled<f64>, job: &Job) -> Result<Learned> {
        let Some(exploded) = self.exploded(&rows.table)? else {
            let ids = self.counts.learn(&rows.table.select(&self.columns), Labels::of(rows), job)?;
            return Ok(Learned { exploded: None, ids });
        };
        let own = exploded.labelled(rows);
        let ids = self.counts.learn(&own.table, Labels::of(&own), job)?;
        Ok(Learned { exploded: Some((exploded, own)), ids })
    }

    fn encode_learned(
        &self,
        Learned { exploded, ids }: Learned,
        rows: &Labelled<f64>,
        folds: Option<&Folds>,
        job: &Job,
    ) -> Result<Vec<Feature>> {
        let Some((exploded, own)) = exploded else {
            return self.counts.encode_learned(ids, rows.table.rows, Labels::of(rows), folds, job);
        };
        let of = exploded.spread(folds.map_or(&[], |folds| folds.of));
        let folds = folds.map(|folds| Folds::new(&of, folds.count, folds.reach)).transpose()?;
        let features =
            self.counts.encode_learned(ids, own.table.rows, Labels::of(&own), folds.as_ref(), job)?;
        Ok(means(&exploded, features))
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

    /// Whether the column at a place has had no value so far.
    fn is_blank(&self, place: usize) -> bool {
        let mut columns =
            self.parts.iter().flat_map(|part| part.columns.iter().zip(&part.counts.grouper.columns));
        columns.all(|(&own, values)| own != place || matches!(values.keys(), [] | [MISSING]))
    }

    /// The same counts in other parts, if a column that was blank turns out to hold lists.
    fn with_lists_of(&self, table: &Table) -> Result<Option<Self>> {
        let holds_lists = |&(place, column): &(usize, &Column)| {
            column.item_type().is_some() && !column.is_sparse() && self.is_blank(place)
        };
        let places =
            Vec::from_iter(table.columns.iter().enumerate().filter(holds_lists).map(|(place, _)| place));
        if places.is_empty() {
            return Ok(None);
        }
        let names = self.design.columns().into_iter().enumerate();
        let lists = names.filter(|(place, name)| places.contains(place) || self.design.lists.contains(name));
        let lists = Vec::from_iter(lists.map(|(_, name)| name));
        if lists == self.design.lists {
            return Ok(None);
        }
        let mut revised = Self { rows: self.rows, ..Self::new(Design { lists, ..self.design.clone() })? };
        for part in &mut revised.parts {
            let old = self.parts.iter().find(|old| old.outputs.contains(&part.outputs[0]));
            let old = old.expect("the new parts divide the old ones");
            let columns =
                part.columns.iter().filter_map(|place| old.columns.iter().position(|own| own == place));
            part.counts.copy_from(&old.counts, &Vec::from_iter(columns));
        }
        Ok(Some(revised))
    }

    fn take_lists_of(&mut self, table: &Table) -> Result<()> {
        if let Some(revised) = self.with_lists_of(table)? {
            *self = revised;
        }
        Ok(())
    }

    /// The groups of its finest block.
    pub(super) fn most_groups(&self) -> usize {
        let of_part = |Part { counts, .. }: &Part| {
            let nodes = counts.plan.outputs.iter().flat_map(Output::blocks);
            nodes.map(|&node| counts.grouper.groups(node)).max()
        };
        self.parts.iter().filter_map(of_part).max().unwrap_or(0)
    }

    /// None where a glance shows that there are none.
    fn copies<'a>(
        &self,
        learned: &[Learned],
        context: &Context<'a>,
        job: &Job,
    ) -> Result<Option<Copies<'a>>> {
        let mut numbered = HashMap::new();
        for (part, learned) in self.parts.iter().zip(learned).filter(|(part, _)| !part.has_lists) {
            let columns = part.columns.iter().zip(&part.counts.grouper.columns).zip(&learned.ids);
            for ((&place, vocabulary), ids) in columns.filter(|(_, ids)| !ids.is_empty()) {
                numbered.insert(place, Numbered { ids, keys: vocabulary.keys() });
            }
        }
        let finest = numbered.iter().max_by_key(|&(place, column)| (column.keys.len(), place));
        if let Some((_, &finest)) = finest
            && are_plainly_events(context.table, context.labels, finest, self.most_groups(), job)?
        {
            return Ok(None);
        }
        Ok(Some(Copies::among(cells(context.table, &numbered, job)?, context.labels, self.most_groups())))
    }

    /// Starts again with one row for each event, which has the weight of all its copies, and gives each
    /// row the features of its event. `firsts` has the first of each row's copies.
    fn encode_events(
        &mut self,
        rows: &Labelled<f64>,
        firsts: &[u32],
        assigned: Option<Assigned>,
        job: &Job,
    ) -> Result<Vec<Feature>> {
        let kept = Vec::from_iter((0..).zip(firsts).filter(|(row, first)| row == *first).map(|(row, _)| row));
        let event_of =
            Vec::from_iter(firsts.iter().map(|first| kept.partition_point(|row| row < first) as u32));
        let mut events = rows.take(&kept)?;
        events.weights = vec![0.0; events.labels.len()];
        for (row, &event) in event_of.iter().enumerate().take(rows.labels.len()) {
            events.weights[event as usize] += rows.weights.get(row).unwrap_or(&1.0);
        }
        let assigned = assigned
            .map(|folds| Assigned { of: kept.iter().map(|&row| folds.of[row as usize]).collect(), ..folds });
        *self = Self::new(self.design.clone())?;
        let features = self.fit_transform(&events, assigned, None, job)?;
        self.rows = rows.table.rows;
        Ok(features.iter().map(|feature| feature.take(&event_of)).collect())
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
        self.take_lists_of(first)
    }

    fn check(&self, rows: &Labelled<f64>, job: &Job) -> Result<Vec<Standing>> {
        let revised = self.with_lists_of(&rows.table)?;
        revised.as_ref().unwrap_or(self).parts.iter().try_for_each(|part| {
            match part.exploded(&rows.table)? {
                Some(exploded) => exploded.table.check_keys(job),
                None => rows.table.select(&part.columns).check_keys(job),
            }
        })?;
        Ok(Vec::new())
    }

    fn minds_copies(&self) -> bool {
        true
    }

    fn work_per_row(&self) -> usize {
        self.parts.iter().map(|part| part.counts.grouper.node_count()).sum()
    }

    fn learn(&mut self, rows: &Labelled<f64>, _: Call, job: &Job) -> Result<()> {
        self.take_lists_of(&rows.table)?;
        self.rows += rows.table.rows;
        self.parts.iter_mut().try_for_each(|part| part.learn(rows, job).map(drop))
    }

    fn fit_transform(
        &mut self,
        rows: &Labelled<f64>,
        mut assigned: Option<Assigned>,
        context: Option<Context>,
        job: &Job,
    ) -> Result<Vec<Feature>> {
        self.rows += rows.table.rows;
        let learned = self.parts.iter_mut().map(|part| part.learn(rows, job)).collect::<Result<Vec<_>>>()?;
        let copies =
            context.as_ref().map(|context| self.copies(&learned, context, job)).transpose()?.flatten();
        if let (Some(Context { holdout: Some(holdout), seed, .. }), Some(copies), Some(assigned)) =
            (&context, &copies, &mut assigned)
        {
            holdout.keep_together(copies, *seed, &mut assigned.of, job)?;
        }
        // Where one class has more copies than the other, a count of rows would tell their labels.
        let has_counts = self.design.outputs.iter().any(|output| matches!(output, Output::Count(_)));
        if let Some(copies) = copies.filter(|copies| has_counts && copies.tell_labels()) {
            return self.encode_events(rows, &copies.firsts(job)?, assigned, job);
        }
        let folds =
            assigned.as_ref().map(|folds| Folds::new(&folds.of, folds.count, folds.reach)).transpose()?;
        let parts = self.parts.iter().zip(learned);
        let by_part = parts.map(|(part, learned)| part.encode_learned(learned, rows, folds.as_ref(), job));
        Ok(self.gathered(by_part.collect::<Result<_>>()?))
    }

    fn transform(&self, table: &Table, job: &Job) -> Result<Vec<Feature>> {
        if let Some(revised) = self.with_lists_of(table)? {
            return revised.transform(table, job);
        }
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
        let Design { two_values, smooths_by_events, .. } = self.design;
        if self.design != (Design { two_values, smooths_by_events, ..other.design.clone() }) {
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
