//! The fitted state of an encoder: groups, and what was counted in them.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::likelihood::Distinct;
use super::plan::{Plan, Settings};
use super::tally::{Labels, Sums, Tally};
use crate::archive::{Archive, sound};
use crate::data::Table;
use crate::error::{Result, ensure};
use crate::memory::ensure_room;
use crate::partition::Grouper;
use crate::runtime::Job;

#[derive(Clone)]
pub struct Encoder {
    pub(super) settings: Settings,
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

impl Encoder {
    pub fn new(settings: Settings) -> Result<Self> {
        ensure!(settings.columns <= 1 << 20, "an encoder has too many columns");
        let mut grouper = Grouper::new(settings.columns);
        let plan = Plan::new(&settings, &mut grouper)?;
        let tallies = plan.widths.iter().map(|(&node, &width)| (node, Tally::new(width))).collect();
        let uniques = plan.unique.keys().map(|&node| (node, Unique::default())).collect();
        let (all, labels) = Default::default();
        Ok(Self { settings, plan, grouper, tallies, uniques, all, labels, rows: 0 })
    }

    /// Counts a table in, and returns by node the ids of its rows.
    pub fn learn(&mut self, table: &Table, labels: Labels, job: &Job) -> Result<Vec<Vec<u32>>> {
        let lengths = [labels.values.len(), labels.weights.len()];
        ensure!(
            lengths.iter().all(|&length| length == 0 || length == table.rows),
            "expected a label for each row"
        );
        let (rows, nodes) = (table.rows, self.grouper.node_count());
        ensure_room(
            4.0 * rows as f64 * nodes as f64,
            &format!("{nodes} blocks of {rows} rows"),
            "use fewer blocks",
        )?;
        let outputs = self.plan.outputs.iter().flat_map(|output| output.nodes());
        let wanted: Vec<usize> = outputs.chain(self.tallies.keys()).copied().collect();
        let ids = self.grouper.intern(table, &wanted, job)?;

        let new_groups = self.tallies.iter().map(|(&node, tally)| self.grouper.groups(node) - tally.groups());
        ensure_room(32.0 * new_groups.sum::<usize>() as f64, "counting the groups", "use fewer blocks")?;
        let threads = rayon::current_num_threads().div_ceil(self.tallies.len().max(1));
        let Self { grouper, tallies, uniques, plan, all, labels: distinct, .. } = self;
        rayon::scope(|scope| {
            let (grouper, ids) = (&*grouper, &ids);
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
        job.advance(rows);
        job.check().map(|()| ids)
    }

    /// Checks the whole table and then learns it, stopping only between windows of rows.
    pub fn update(&mut self, table: &Table, labels: Labels, job: &Job) -> Result<()> {
        table.check_keys(job)?;
        table.each_window(job, |rows, window, job| {
            let [values, weights] =
                [labels.values, labels.weights].map(|all| all.get(rows.clone()).unwrap_or(&[]));
            self.learn(window, Labels { values, weights }, job).map(drop)
        })
    }

    /// Adds what another encoder has counted.
    pub fn absorb(&mut self, other: &Self) -> Result<()> {
        ensure!(self.settings == other.settings, "only encoders with the same settings can be merged");
        let ids = self.grouper.absorb(&other.grouper, &Job::default())?;
        self.tallies.par_iter_mut().for_each(|(node, tally)| {
            tally.absorb(self.grouper.groups(*node), &other.tallies[node], &ids[*node]);
        });
        count_uniques(&mut self.uniques, &self.plan, &self.grouper);
        self.labels.note(&other.labels.0);
        self.all += other.all;
        self.rows += other.rows;
        Ok(())
    }

    pub fn distinct_labels(&self) -> &[f64] {
        &self.labels.0
    }

    pub fn save(&self) -> Archive {
        let mut archive = Archive::default();
        self.grouper.save(&mut archive);
        self.tallies.iter().for_each(|(node, tally)| tally.save(&mut archive, &format!("node.{node}.tally")));
        archive.put("totals", vec![self.rows as f64, self.all.labels, self.all.squares, self.all.weight]);
        archive.put("labels", self.labels.0.clone());
        archive
    }

    pub fn load(settings: Settings, archive: &mut Archive) -> Result<Self> {
        let mut encoder = Self::new(settings)?;
        encoder.grouper.load(archive)?;
        for (&node, tally) in &mut encoder.tallies {
            tally.load(archive, &format!("node.{node}.tally"), encoder.grouper.groups(node))?;
        }
        count_uniques(&mut encoder.uniques, &encoder.plan, &encoder.grouper);
        let totals = archive.take_checked("totals", 4, |total: f64| total.abs() < 1e300)?;
        let labels: Vec<f64> = archive.take("labels")?;
        sound("totals", totals[0] < 1e18)?;
        sound("labels", labels.is_sorted_by(|a, b| a < b) && labels.iter().all(|label| label.is_finite()))?;
        encoder.rows = totals[0] as usize;
        encoder.all = Sums { labels: totals[1], squares: totals[2], weight: totals[3] };
        encoder.labels = Distinct(labels);
        Ok(encoder)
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
