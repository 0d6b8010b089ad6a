//! An encoder's groups, and what was counted in them.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::cells::Cell;
use super::copies::copies_by_class;
use super::likelihood::{Distinct, Prior};
use super::plan::{Layout, Plan};
use super::tally::{Labels, Sums, Tally};
use super::unit::Weights;
use crate::archive::{Archive, Parts, damaged, sound};
use crate::data::Table;
use crate::error::{Result, ensure};
use crate::memory::ensure_room;
use crate::partition::Grouper;
use crate::runtime::Job;

#[derive(Clone)]
pub struct Counts {
    pub(super) layout: Layout,
    pub(super) plan: Plan,
    pub(super) grouper: Grouper,
    pub(super) tallies: BTreeMap<usize, Tally>,
    pub(super) uniques: BTreeMap<usize, Unique>,
    pub(super) all: Sums,
    pub(super) labels: Distinct,
    /// Those of all the rows; or, where it tallies by fold, those of each fold.
    pub(super) weights: Vec<Weights>,
    /// How many times every row is there.
    copies: f64,
    pub rows: usize,
}

/// The `unique` statistic of a block, which follows from the first `counted` groups of a pair node.
#[derive(Clone, Default)]
pub(super) struct Unique {
    pub counts: Vec<u32>,
    counted: usize,
}

impl Counts {
    pub fn new(layout: Layout) -> Result<Self> {
        ensure!(layout.columns <= 1 << 20, "an encoder has too many columns");
        let mut grouper = Grouper::new(layout.columns);
        let plan = Plan::new(&layout, &mut grouper)?;
        let tallies = plan.widths.iter().map(|(&node, &width)| (node, Tally::new(width))).collect();
        let uniques = plan.unique.keys().map(|&node| (node, Unique::default())).collect();
        Ok(Self {
            labels: Distinct::new(layout.two_values),
            layout,
            plan,
            grouper,
            tallies,
            uniques,
            all: Sums::default(),
            weights: Vec::new(),
            copies: 1.0,
            rows: 0,
        })
    }

    /// The weight of one event, among rows with these weights.
    pub(super) fn unit(&self, weights: &Weights) -> f64 {
        if self.layout.smooths_by_events { self.copies * weights.unit(&self.labels) } else { 1.0 }
    }

    fn all_weights(&self) -> Weights {
        let mut all = Weights::default();
        self.weights.iter().for_each(|&weights| all += weights);
        all
    }

    pub(super) fn prior(&self) -> Prior {
        Prior::new(self.all, &self.labels).with_unit(self.unit(&self.all_weights()))
    }

    /// Finds whether the whole table was repeated, which the first few groups nearly always rule out.
    fn count_copies(&mut self) {
        const GROUPS: usize = 1 << 12;
        self.copies = 1.0;
        let Some((classes, weight)) = self.labels.classes().zip(self.all_weights().uniform()) else { return };
        let outputs = self.plan.outputs.iter().filter(|output| output.uses_labels());
        let tallies = outputs.flat_map(|output| output.blocks()).map(|node| &self.tallies[node]);
        let groups =
            tallies.flat_map(|tally| (0..tally.groups().min(GROUPS) as u32).map(move |id| (tally, id)));
        let [negative, positive] = copies_by_class(groups.map(|(tally, id)| {
            Cell { rows: tally.rows(id), labels: tally.sums(id).labels / weight, squares: 0.0 }
                .by_class(classes)
        }));
        self.copies = negative.min(positive) as f64;
    }

    /// The node whose groups have weights of their own.
    fn fold_node(&self) -> Option<usize> {
        self.layout.by_fold.then(|| self.layout.columns - 1)
    }

    fn sets_of_weights(&self) -> usize {
        self.fold_node().map_or(1, |node| self.grouper.groups(node))
    }

    /// Counts a table in, and returns by node the ids of its rows.
    pub fn learn(&mut self, table: &Table, labels: Labels, job: &Job) -> Result<Vec<Vec<u32>>> {
        let lengths = [labels.values.len(), labels.weights.len()];
        ensure!(
            lengths.iter().all(|&length| length == 0 || length == table.rows),
            "expected a label for each row"
        );
        let rows = table.rows;
        let nodes = self.grouper.node_count();
        ensure_room(
            4.0 * rows as f64 * nodes as f64,
            &format!("{nodes} blocks of {rows} rows"),
            "use fewer blocks",
        )?;
        let outputs = self.plan.outputs.iter().flat_map(|output| output.blocks());
        let wanted: Vec<usize> = outputs.chain(self.tallies.keys()).copied().collect();
        let ids = self.grouper.intern(table, &wanted, job)?;

        let new_groups = self.tallies.iter().map(|(&node, tally)| self.grouper.groups(node) - tally.groups());
        ensure_room(32.0 * new_groups.sum::<usize>() as f64, "counting the groups", "use fewer blocks")?;
        let threads = rayon::current_num_threads().div_ceil(self.tallies.len().max(1));
        let folds = self.fold_node().map(|node| &ids[node]);
        self.weights.resize(self.sets_of_weights(), Weights::default());
        let Self { grouper, tallies, uniques, plan, all, labels: distinct, weights, .. } = self;
        rayon::scope(|scope| {
            let grouper = &*grouper;
            let ids = &ids;
            scope.spawn(|_| count_uniques(uniques, plan, grouper));
            scope.spawn(|_| {
                distinct.note(labels.values);
                (0..labels.values.len()).for_each(|row| *all += labels.sums(row));
            });
            scope.spawn(|_| match folds {
                None => weights[0].add_rows(labels),
                Some(folds) => (0..labels.values.len())
                    .for_each(|row| weights[folds[row] as usize] += Weights::of_row(labels, row)),
            });
            for (&node, tally) in tallies.iter_mut() {
                scope.spawn(move |_| {
                    if job.check().is_ok() {
                        tally.add(grouper.groups(node), &ids[node], labels, threads);
                    }
                });
            }
        });
        self.rows += rows;
        job.check()?;
        self.count_copies();
        Ok(ids)
    }

    /// Adds counts of the same layout.
    pub fn absorb(&mut self, other: &Self) -> Result<()> {
        let ids = self.grouper.absorb(&other.grouper, &Job::default())?;
        self.tallies.par_iter_mut().for_each(|(node, tally)| {
            tally.absorb(self.grouper.groups(*node), &other.tallies[node], &ids[*node]);
        });
        count_uniques(&mut self.uniques, &self.plan, &self.grouper);
        self.labels.note(&other.labels.values);
        self.all += other.all;
        self.rows += other.rows;
        self.weights.resize(self.sets_of_weights(), Weights::default());
        for (theirs, &weights) in other.weights.iter().enumerate() {
            let ours = self.fold_node().map_or(0, |node| ids[node][theirs] as usize);
            self.weights[ours] += weights;
        }
        self.count_copies();
        Ok(())
    }

    /// Fills new counts from those of more outputs, given where its columns are among theirs.
    pub fn copy_from(&mut self, other: &Self, columns: &[usize]) {
        let nodes = self.grouper.copy_from(&other.grouper, columns);
        for (&node, tally) in &mut self.tallies {
            let groups = self.grouper.groups(node);
            tally.absorb(groups, &other.tallies[&nodes[node]], &Vec::from_iter(0..groups as u32));
        }
        count_uniques(&mut self.uniques, &self.plan, &self.grouper);
        self.labels = other.labels.clone();
        self.weights = other.weights.clone();
        self.all = other.all;
        self.rows = other.rows;
        self.count_copies();
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        self.grouper.save(parts);
        self.tallies.iter().for_each(|(node, tally)| tally.save(parts, &format!("node.{node}.tally")));
        parts.put("totals", vec![self.rows as f64, self.all.labels, self.all.squares, self.all.weight]);
        parts.put::<f64>("weights", bytemuck::cast_slice(&self.weights));
        self.labels.save(parts);
    }

    pub fn load(layout: Layout, archive: &Archive) -> Result<Self> {
        let mut counts = Self::new(layout)?;
        counts.grouper.load(archive)?;
        for (&node, tally) in &mut counts.tallies {
            tally.load(archive, &format!("node.{node}.tally"), counts.grouper.groups(node))?;
        }
        count_uniques(&mut counts.uniques, &counts.plan, &counts.grouper);
        let [rows, labels, squares, weight] =
            archive.take_array("totals", |total: f64| total.abs() < 1e300)?;
        sound("totals", rows < 1e18)?;
        counts.labels.load(archive)?;
        counts.rows = rows as usize;
        counts.all = Sums { labels, squares, weight };
        if counts.layout.smooths_by_events {
            let sums: Vec<f64> = archive.take("weights")?;
            counts.weights = bytemuck::try_cast_slice(&sums).map_err(|_| damaged("weights"))?.to_vec();
            let is_sound =
                counts.weights.iter().all(Weights::is_sound) && sums.iter().all(|sum| sum.abs() < 1e300);
            sound("weights", is_sound && counts.weights.len() <= counts.sets_of_weights())?;
            counts.count_copies();
        }
        Ok(counts)
    }
}

fn count_uniques(uniques: &mut BTreeMap<usize, Unique>, plan: &Plan, grouper: &Grouper) {
    uniques.par_iter_mut().for_each(|(node, unique)| {
        let pairs = plan.unique[node];
        unique.counts.resize(grouper.groups(*node), 0);
        grouper.parents(pairs, unique.counted).for_each(|(group, _)| unique.counts[group] += 1);
        unique.counted = grouper.groups(pairs);
    });
}
