//! The aggregator of blocks.
//!
//! A row counts once for each item of a list, and its feature is the mean of its items'. So the outputs are
//! split into sections by the list columns that they use; with no lists there is one section.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::spec::{BlockOutput, BlockSpec};
use super::statistics::GroupStatistics;
use crate::archive::{Archive, Parts, sound};
use crate::data::key::MISSING;
use crate::data::lists::Exploded;
use crate::data::{Labelled, MAX_CLASSES, Table, TableView, Value};
use crate::encode::copies::{CopySearch, NumberedColumn};
use crate::encode::{Feature, Folds, OutputName, RowLabels, Statistic};
use crate::error::{Result, invalid};
use crate::runtime::Job;

#[derive(Clone)]
struct Section {
    /// Where its columns and its outputs are among the spec's.
    columns: Vec<usize>,
    outputs: Vec<usize>,
    has_lists: bool,
    statistics: GroupStatistics,
}

/// The rows that a section has just learned.
pub struct NumberedRows {
    /// With a row for each item, if it has lists.
    items: Option<(Exploded, Labelled<f64>)>,
    /// By node.
    ids: Vec<Vec<u32>>,
}

#[derive(Clone)]
pub struct BlockAggregator {
    pub spec: BlockSpec,
    sections: Vec<Section>,
    pub rows: usize,
}

fn means(exploded: &Exploded, features: Vec<Feature>) -> Vec<Feature> {
    features.into_iter().map(|feature| Feature::Means(exploded.means(&feature.into_floats()))).collect()
}

impl Section {
    fn exploded(&self, table: &Table) -> Result<Option<Exploded>> {
        self.has_lists.then(|| Exploded::of(&table.select(&self.columns))).transpose()
    }

    fn learn(&mut self, rows: &Labelled<f64>, job: &Job) -> Result<NumberedRows> {
        let Some(exploded) = self.exploded(&rows.table)? else {
            let ids = self.statistics.learn(&rows.table.select(&self.columns), RowLabels::of(rows), job)?;
            return Ok(NumberedRows { items: None, ids });
        };
        let items = exploded.labelled(rows);
        let ids = self.statistics.learn(&items.table, RowLabels::of(&items), job)?;
        Ok(NumberedRows { items: Some((exploded, items)), ids })
    }

    fn encode(
        &self,
        learned: NumberedRows,
        rows: &Labelled<f64>,
        folds: Option<&Folds>,
        job: &Job,
    ) -> Result<Vec<Feature>> {
        let encode = |rows: &Labelled<f64>, folds: Option<&Folds>| match folds {
            Some(folds) => self.statistics.cross_fit(learned.ids, RowLabels::of(rows), folds, job),
            None => self.statistics.features(learned.ids, rows.table.rows, job, |_, _, _| None),
        };
        let Some((exploded, items)) = learned.items else { return encode(rows, folds) };
        Ok(means(&exploded, encode(&items, folds.map(|folds| folds.take(&exploded.parents)).as_ref())?))
    }

    fn transform(&self, table: &Table, job: &Job) -> Result<Vec<Feature>> {
        match self.exploded(table)? {
            Some(exploded) => Ok(means(&exploded, self.statistics.transform(&exploded.table, job)?)),
            None => self.statistics.transform(&table.select(&self.columns), job),
        }
    }

    fn transform_one(&self, names: &[String], row: &[Value]) -> Result<Vec<Feature>> {
        let names = Vec::from_iter(self.columns.iter().map(|&place| names[place].clone()));
        let row = Vec::from_iter(self.columns.iter().map(|&place| row[place].clone()));
        if !self.has_lists {
            return self.statistics.transform_one(&names, &row);
        }
        let exploded = Exploded::of(&TableView::of_row(row).table(&names)?)?;
        Ok(means(&exploded, self.statistics.transform_few(&exploded.table)?))
    }
}

impl BlockAggregator {
    pub fn new(spec: BlockSpec) -> Result<Self> {
        let mut by_lists: BTreeMap<Vec<&String>, Vec<usize>> = BTreeMap::new();
        for (place, BlockOutput { statistic, levels }) in spec.outputs.iter().enumerate() {
            let is_used = |list: &&String| {
                let counts_it = *statistic == Statistic::Unique && spec.unique.contains(list);
                counts_it || levels.iter().any(|block| block.contains(list))
            };
            let lists = Vec::from_iter(spec.lists.iter().filter(is_used));
            if let (Statistic::Id, Some(list)) = (statistic, lists.first()) {
                return Err(invalid!(
                    "column '{list}' holds lists, so a row has no one id in it; leave 'id' out of stats"
                ));
            }
            by_lists.entry(lists).or_default().push(place);
        }
        let places: HashMap<String, usize> = spec.columns().into_iter().zip(0..).collect();
        let section = |(lists, outputs): (Vec<&String>, Vec<usize>)| {
            let own = spec.with_outputs(&outputs);
            let columns = own.columns().iter().map(|name| places[name]).collect();
            Ok(Section {
                columns,
                outputs,
                has_lists: !lists.is_empty(),
                statistics: GroupStatistics::new(own)?,
            })
        };
        let sections = by_lists.into_iter().map(section).collect::<Result<_>>()?;
        Ok(Self { spec, sections, rows: 0 })
    }

    pub fn load(spec: BlockSpec, archive: &Archive) -> Result<Self> {
        sound("design", spec.classes <= MAX_CLASSES)?;
        let mut blocks = Self::new(spec)?;
        sound("design", !blocks.sections.is_empty())?;
        blocks.sections[0].statistics.load(archive)?;
        for (place, section) in blocks.sections.iter_mut().enumerate().skip(1) {
            section.statistics.load(&archive.member(&format!("part.{place}"))?)?;
        }
        blocks.rows = match blocks.sections[0].has_lists {
            true => archive.take_array::<u64, 1>("rows", |rows| rows < 1 << 62)?[0] as usize,
            false => blocks.sections[0].statistics.rows,
        };
        Ok(blocks)
    }

    /// One that has counted no rows, but knows the same classes.
    pub fn cleared(&self) -> Result<Self> {
        let mut cleared = Self::new(self.spec.clone())?;
        cleared
            .sections
            .iter_mut()
            .for_each(|section| section.statistics.labels = self.first().labels.clone());
        Ok(cleared)
    }

    /// Whether the column at a place has had no value so far.
    fn is_blank(&self, place: usize) -> bool {
        self.sections.iter().all(|Section { columns, statistics, .. }| {
            let mut columns = columns.iter().zip(&statistics.grouper.columns);
            columns.all(|(&own, values)| own != place || matches!(values.keys(), [] | [MISSING]))
        })
    }

    /// The same statistics in other sections, if a column that was blank turns out to hold lists.
    fn with_lists_of(&self, table: &Table) -> Result<Option<Self>> {
        let is_new_list = |place: usize| {
            let column = &table.columns[place];
            column.item_type().is_some() && !column.is_sparse() && self.is_blank(place)
        };
        if !(0..table.columns.len()).any(is_new_list) {
            return Ok(None);
        }
        let names = self.spec.columns().into_iter().enumerate();
        let lists = names.filter(|(place, name)| is_new_list(*place) || self.spec.lists.contains(name));
        let lists = Vec::from_iter(lists.map(|(_, name)| name));
        if lists == self.spec.lists {
            return Ok(None);
        }
        let mut revised = Self { rows: self.rows, ..Self::new(BlockSpec { lists, ..self.spec.clone() })? };
        for section in &mut revised.sections {
            let old = self.sections.iter().find(|old| old.outputs.contains(&section.outputs[0]));
            section.statistics.merge(&old.expect("the new sections divide the old ones").statistics)?;
        }
        Ok(Some(revised))
    }

    pub fn learn(&mut self, rows: &Labelled<f64>, job: &Job) -> Result<Vec<NumberedRows>> {
        self.set_up(&rows.table)?;
        self.rows += rows.table.rows;
        self.sections.iter_mut().map(|section| section.learn(rows, job)).collect()
    }

    /// The groups of its finest block.
    pub(super) fn most_groups(&self) -> usize {
        let of_section = |Section { statistics, .. }: &Section| {
            let nodes = statistics.outputs.iter().flat_map(|output| &output.levels);
            nodes.map(|&node| statistics.grouper.groups(node)).max()
        };
        self.sections.iter().filter_map(of_section).max().unwrap_or(0)
    }

    /// The statistics of its first section, whose labels are those of all.
    pub fn first(&self) -> &GroupStatistics {
        &self.sections[0].statistics
    }

    /// The column with the most values, among those with no lists.
    fn finest_column<'a>(&'a self, learned: &'a [NumberedRows]) -> Option<NumberedColumn<'a>> {
        let (Section { statistics, .. }, learned) =
            self.sections.iter().zip(learned).find(|(section, _)| !section.has_lists)?;
        let columns = statistics.grouper.columns.iter().zip(&learned.ids);
        let columns = columns.map(|(vocabulary, ids)| NumberedColumn { ids, keys: vocabulary.keys() });
        columns.max_by_key(|column| column.keys.len())
    }

    /// Starts again with one row for each event, which has the weight of all its copies, and gives each
    /// row the features of its event. `firsts` has the first of each row's copies.
    fn encode_events(
        &mut self,
        rows: &Labelled<f64>,
        firsts: &[u32],
        folds: Option<Folds>,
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
        *self = self.cleared()?;
        let features = self.fit_transform(&events, folds.map(|folds| folds.take(&kept)), None, job)?;
        self.rows = rows.table.rows;
        Ok(features.iter().map(|feature| feature.take(&event_of)).collect())
    }

    /// The features that come section by section, in the order of the spec.
    fn in_spec_order(&self, by_section: impl Iterator<Item = Result<Vec<Feature>>>) -> Result<Vec<Feature>> {
        let mut placed = Vec::new();
        for (section, features) in self.sections.iter().zip(by_section) {
            let places = section.outputs.iter();
            let places = places.flat_map(|place| {
                self.spec.views_of(self.spec.outputs[*place].statistic).map(move |_| place)
            });
            placed.extend(places.zip(features?));
        }
        placed.sort_by_key(|(place, _)| **place);
        Ok(placed.into_iter().map(|(_, feature)| feature).collect())
    }

    /// With one for all the classes.
    pub fn outputs(&self) -> Arc<[OutputName]> {
        let name = |&BlockOutput { statistic, ref levels }: &BlockOutput| OutputName {
            block: levels[levels.len() - 1].clone(),
            statistic,
            window: None,
            class: None,
        };
        self.spec.outputs.iter().map(name).collect()
    }

    /// Makes room for so many classes, which are more than two. `places` has the new place of each one so far.
    pub fn spread_classes(&mut self, places: &[usize], classes: usize) {
        self.spec.set_classes(classes);
        self.sections.iter_mut().for_each(|section| section.statistics.spread_classes(places, classes));
    }

    /// Settles which columns are lists.
    pub fn set_up(&mut self, first: &Table) -> Result<()> {
        if let Some(revised) = self.with_lists_of(first)? {
            *self = revised;
        }
        Ok(())
    }

    /// Refuses rows that could not be learned.
    pub fn check(&self, table: &Table, job: &Job) -> Result<()> {
        for section in &self.with_lists_of(table)?.as_ref().unwrap_or(self).sections {
            let items = section.exploded(table)?.map(|exploded| exploded.table);
            items.unwrap_or_else(|| table.select(&section.columns)).check_keys(job)?;
        }
        Ok(())
    }

    /// About how many groups a row changes.
    pub fn work_per_row(&self) -> usize {
        self.sections.iter().map(|section| section.statistics.grouper.node_count()).sum()
    }

    /// Learns a first batch, and encodes it with no row's own label in its features.
    pub fn fit_transform(
        &mut self,
        rows: &Labelled<f64>,
        mut folds: Option<Folds>,
        copies: Option<CopySearch>,
        job: &Job,
    ) -> Result<Vec<Feature>> {
        let learned = self.learn(rows, job)?;
        let groups = self.most_groups();
        let has_counts = self.spec.has(Statistic::Count);
        if let Some(search) = copies
            && !search.shows_none(self.finest_column(&learned), groups, job)?
            && let Some(firsts) = search.keep_together(folds.as_mut(), groups, has_counts, job)?
        {
            // One class has more copies than the other, so a count of rows would tell their labels.
            return self.encode_events(rows, &firsts, folds, job);
        }
        let encode = |(section, learned): (&Section, _)| section.encode(learned, rows, folds.as_ref(), job);
        self.in_spec_order(self.sections.iter().zip(learned).map(encode))
    }

    pub fn transform(&self, table: &Table, job: &Job) -> Result<Vec<Feature>> {
        match self.with_lists_of(table)? {
            Some(revised) => revised.transform(table, job),
            None => self.in_spec_order(self.sections.iter().map(|section| section.transform(table, job))),
        }
    }

    pub fn transform_one(&self, names: &[String], row: &[Value]) -> Result<Vec<Feature>> {
        match &self.sections[..] {
            [only] if !only.has_lists => only.statistics.transform_one(names, row),
            sections => self.in_spec_order(sections.iter().map(|section| section.transform_one(names, row))),
        }
    }

    /// Adds what another has learned, unless its outputs differ. Tells whether it did.
    pub fn merge(&mut self, other: &Self) -> Result<bool> {
        let BlockSpec { two_values, smooths_by_events, .. } = self.spec;
        if self.spec != (BlockSpec { two_values, smooths_by_events, ..other.spec.clone() }) {
            return Ok(false);
        }
        self.rows += other.rows;
        let mut pairs = self.sections.iter_mut().zip(&other.sections);
        pairs.try_for_each(|(ours, theirs)| ours.statistics.merge(&theirs.statistics)).map(|()| true)
    }

    /// Returns the part that is saved as JSON.
    pub fn save<'a>(&'a self, parts: &mut Parts<'a>) -> Result<serde_json::Value> {
        self.first().save(parts);
        if self.sections[0].has_lists {
            parts.put("rows", vec![self.rows as u64]);
        }
        for (place, section) in self.sections.iter().enumerate().skip(1) {
            let mut own = Parts::default();
            section.statistics.save(&mut own);
            parts.nest(&format!("part.{place}"), own);
        }
        Ok(serde_json::json!(self.spec))
    }
}
