//! An encoder's groups, and what was counted in them.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::likelihood::Distinct;
use super::plan::{Layout, Plan};
use super::tally::{Labels, Sums, Tally};
use crate::archive::{Archive, Parts, sound};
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
            rows: 0,
        })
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
        let Self { grouper, tallies, uniques, plan, all, labels: distinct, .. } = self;
        rayon::scope(|scope| {
            let grouper = &*grouper;
            let ids = &ids;
            scope.spawn(|_| count_uniques(uniques, plan, grouper));
            scope.spawn(|_| {
                distinct.note(labels.values);
                (0..labels.values.len()).for_each(|row| *all += labels.sums(row));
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
        job.check().map(|()| ids)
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
        Ok(())
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        self.grouper.save(parts);
        self.tallies.iter().for_each(|(node, tally)| tally.save(parts, &format!("node.{node}.tally")));
        parts.put("totals", vec![self.rows as f64, self.all.labels, self.all.squares, self.all.weight]);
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
