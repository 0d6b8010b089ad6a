//! The groups of some blocks, and what was counted in them.

use std::collections::{BTreeMap, HashMap};

use rayon::prelude::*;

use super::spec::{BlockOutput, BlockSpec};
use super::sums::{COUNTS, MEANS, SumsByGroup, VARIANCES, WEIGHTED};
use crate::archive::{Archive, Parts, sound};
use crate::data::Table;
use crate::encode::copies::copies_by_class;
use crate::encode::{DistinctLabels, LabelPrior, LabelSums, LabelView, RowLabels, Statistic, WeightSummary};
use crate::error::{Result, ensure};
use crate::memory::ensure_room;
use crate::partition::Grouper;
use crate::runtime::{Job, Tasks, costliest_first, on_pool};

#[derive(Clone)]
pub struct GroupStatistics {
    pub spec: BlockSpec,
    pub grouper: Grouper,
    /// The spec's, with a node of the grouper for each block.
    pub outputs: Vec<BlockOutput<usize>>,
    /// The nodes from this one on serve only `unique`, and are never looked up.
    pub looked_up: usize,
    /// By node.
    pub sums: BTreeMap<usize, SumsByGroup>,
    pub uniques: BTreeMap<usize, UniqueCounts>,
    total: LabelSums,
    /// Among more than two classes, the weight of each.
    class_totals: Vec<f64>,
    weights: WeightSummary,
    pub labels: DistinctLabels,
    /// How many times every row is there.
    pub multiplicity: f64,
    pub rows: usize,
}

/// The `unique` statistic of a block.
#[derive(Clone)]
pub struct UniqueCounts {
    pub counts: Vec<u32>,
    /// The node that pairs the block with the `unique` columns, and how many of its groups were counted.
    pairs: usize,
    counted: usize,
}

fn count_uniques(uniques: &mut BTreeMap<usize, UniqueCounts>, grouper: &Grouper) {
    Vec::from_iter(uniques).into_par_iter().run_each(|(&node, UniqueCounts { counts, pairs, counted })| {
        counts.resize(grouper.groups(node), 0);
        grouper.parents(*pairs, *counted).for_each(|(group, _)| counts[group] += 1);
        *counted = grouper.groups(*pairs);
    });
}

impl GroupStatistics {
    pub fn new(spec: BlockSpec) -> Result<Self> {
        let places: HashMap<String, usize> = spec.columns().into_iter().zip(0..).collect();
        let numbered = |block: &[String]| Vec::from_iter(block.iter().map(|name| places[name]));
        let mut grouper = Grouper::new(places.len());
        let mut outputs = Vec::new();
        let mut widths = BTreeMap::new();
        for &BlockOutput { statistic, ref levels } in &spec.outputs {
            sound("outputs", !levels.is_empty() && statistic != Statistic::Since)?;
            let levels: Vec<_> =
                levels.iter().map(|block| grouper.block(&numbered(block))).collect::<Result<_>>()?;
            let width = match statistic {
                Statistic::Count => COUNTS,
                Statistic::Mean if spec.smoothing.is_none() => VARIANCES,
                Statistic::Mean | Statistic::Hierarchy => MEANS,
                _ => 0,
            };
            for &node in levels.iter().filter(|_| width > 0) {
                widths.entry(node).and_modify(|known| *known = width.max(*known)).or_insert(width);
            }
            outputs.push(BlockOutput { statistic, levels });
        }
        let looked_up = grouper.node_count();
        let mut uniques = BTreeMap::new();
        for output in outputs.iter().filter(|output| output.statistic == Statistic::Unique) {
            let within = grouper.block(&numbered(&spec.unique))?;
            let pairs = grouper.pair(output.levels[0], within);
            uniques.insert(output.levels[0], UniqueCounts { counts: Vec::new(), pairs, counted: 0 });
        }
        let sums =
            widths.into_iter().map(|(node, width)| (node, SumsByGroup::new(width, spec.classes))).collect();
        Ok(Self {
            labels: DistinctLabels::new(spec.two_values),
            class_totals: vec![0.0; spec.classes],
            spec,
            grouper,
            outputs,
            looked_up,
            sums,
            uniques,
            total: LabelSums::default(),
            weights: WeightSummary::default(),
            multiplicity: 1.0,
            rows: 0,
        })
    }

    /// The weight of one event, among rows with these weights.
    pub fn unit(&self, weights: &WeightSummary) -> f64 {
        if self.spec.smooths_by_events { self.multiplicity * weights.unit(&self.labels) } else { 1.0 }
    }

    /// From the sums of all the rows that count, among which one event weighs `unit`.
    pub fn prior_from(&self, all: LabelSums, unit: f64) -> LabelPrior {
        let prior = LabelPrior::new(all, &self.labels).with_unit(unit);
        match self.spec.classes {
            classes @ 1.. if all.weight == 0.0 => prior.assuming(1.0 / classes as f64),
            _ => prior,
        }
    }

    pub fn prior(&self, view: LabelView) -> LabelPrior {
        let all = match view {
            LabelView::Itself => self.total,
            LabelView::Class(class) => LabelSums::of_flags(self.total.weight, self.class_totals[class]),
        };
        self.prior_from(all, self.unit(&self.weights))
    }

    /// Makes room for so many classes, which are more than two. `places` has the new place of each one so far.
    pub fn spread_classes(&mut self, places: &[usize], classes: usize) {
        self.sums.values_mut().for_each(|sums| sums.spread_classes(places, classes));
        let mut totals = std::mem::replace(&mut self.class_totals, vec![0.0; classes]);
        if totals.is_empty() {
            totals = self.total.of_two_classes().into();
        }
        places.iter().zip(totals).for_each(|(&place, total)| self.class_totals[place] = total);
        self.spec.set_classes(classes);
        self.labels = DistinctLabels::new(self.spec.two_values);
    }

    /// The nodes of the outputs that use labels.
    pub fn label_nodes(&self) -> impl Iterator<Item = usize> {
        let outputs = self.outputs.iter().filter(|output| output.statistic.uses_labels());
        outputs.flat_map(|output| &output.levels).copied()
    }

    /// Finds whether the whole table was repeated.
    fn update_multiplicity(&mut self) {
        /// It bounds the work of a small batch. The first few groups nearly always rule repeats out.
        const GROUPS: usize = 1 << 12;
        self.multiplicity = 1.0;
        let Some(weight) = self.weights.uniform() else { return };
        let blocks = self.label_nodes().map(|node| &self.sums[&node]);
        let groups = blocks.flat_map(|sums| (0..sums.groups().min(GROUPS) as u32).map(move |id| (sums, id)));
        let copies = match self.labels.classes() {
            Some(both) => copies_by_class(
                2,
                groups.map(|(sums, id)| {
                    LabelSums { weight: sums.rows(id), labels: sums.sums(id).labels / weight, squares: 0.0 }
                        .by_class(both)
                }),
            ),
            None if self.spec.classes > 0 => copies_by_class(
                self.spec.classes,
                groups.map(|(sums, id)| {
                    Vec::from_iter(
                        self.spec.views().map(|view| (sums.sums_as(view, id).labels / weight).round() as u64),
                    )
                }),
            ),
            None => return,
        };
        self.multiplicity = copies.into_iter().min().unwrap_or(1) as f64;
    }

    /// Counts a table in, and returns by node the ids of its rows.
    pub fn learn(&mut self, table: &Table, labels: RowLabels, job: &Job) -> Result<Vec<Vec<u32>>> {
        /// With fewer rows for each group, a table of counts costs more than it saves.
        const ROWS_A_COUNTED_GROUP: usize = 64;
        let rows = table.rows;
        let fit = [labels.values, labels.weights].iter().all(|values| [0, rows].contains(&values.len()));
        ensure!(fit, "expected a label for each row");
        let nodes = self.grouper.node_count();
        let what = format!("{nodes} blocks of {rows} rows");
        ensure_room(4.0 * rows as f64 * nodes as f64, &what, "use fewer blocks")?;
        let ids = self.grouper.intern(table, job)?;

        let new_groups = self.sums.iter().map(|(&node, sums)| self.grouper.groups(node) - sums.groups());
        let group_bytes = size_of::<f64>() * (WEIGHTED + self.spec.classes);
        ensure_room(
            (group_bytes * new_groups.sum::<usize>()) as f64,
            "counting the groups",
            "use fewer blocks",
        )?;
        let flags = labels.as_flags().filter(|_| self.spec.classes == 0);
        let add = |sums: &mut SumsByGroup, groups: usize, ids: &[u32]| match &flags {
            Some(flags) if groups * ROWS_A_COUNTED_GROUP <= rows => sums.add_flags(groups, ids, flags),
            _ => sums.add(groups, ids, labels),
        };
        on_pool(|| {
            rayon::scope(|scope| {
                let grouper = &self.grouper;
                scope.spawn(|_| count_uniques(&mut self.uniques, grouper));
                scope.spawn(|_| self.weights.add_rows(labels));
                scope.spawn(|_| {
                    self.labels.note(labels.values);
                    (0..labels.values.len()).for_each(|row| self.total += labels.sums(row));
                    for (row, &class) in labels.values.iter().enumerate().filter(|_| self.spec.classes > 0) {
                        self.class_totals[class as usize] += labels.sums(row).weight;
                    }
                });
                costliest_first(
                    &mut self.sums,
                    |(node, _)| grouper.groups(**node),
                    |(&node, sums)| job.check().map(|()| add(sums, grouper.groups(node), &ids[node])),
                );
            })
        });
        self.rows += rows;
        job.check()?;
        self.update_multiplicity();
        Ok(ids)
    }

    /// Adds the statistics of the same outputs, or of more.
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        let places: HashMap<String, usize> = other.spec.columns().into_iter().zip(0..).collect();
        let columns = self.spec.columns().iter().map(|name| places[name]).collect();
        let (theirs, ids) = self.grouper.merge(&other.grouper, columns, &Job::default())?;
        Vec::from_iter(&mut self.sums).into_par_iter().run_each(|(&node, sums)| {
            sums.merge(self.grouper.groups(node), &other.sums[&theirs[node]], &ids[node]);
        });
        count_uniques(&mut self.uniques, &self.grouper);
        self.labels.note(&other.labels.values);
        self.total += other.total;
        self.class_totals.iter_mut().zip(&other.class_totals).for_each(|(ours, theirs)| *ours += theirs);
        self.weights += other.weights;
        self.rows += other.rows;
        self.update_multiplicity();
        Ok(())
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        self.grouper.save(parts);
        self.sums.iter().for_each(|(node, sums)| sums.save(parts, &format!("node.{node}.tally")));
        parts.put("totals", vec![self.rows as f64, self.total.labels, self.total.squares, self.total.weight]);
        parts.put::<f64>("weights", bytemuck::cast_slice(std::slice::from_ref(&self.weights)));
        self.labels.save(parts);
        if self.spec.classes > 0 {
            parts.put("class_totals", &self.class_totals);
        }
    }

    /// Fills new statistics.
    pub fn load(&mut self, archive: &Archive) -> Result<()> {
        self.grouper.load(archive)?;
        for (&node, sums) in &mut self.sums {
            sums.load(archive, &format!("node.{node}.tally"), self.grouper.groups(node))?;
        }
        count_uniques(&mut self.uniques, &self.grouper);
        let is_sum = |sum: f64| sum.abs() < 1e300;
        let [rows, labels, squares, weight] = archive.take_array("totals", is_sum)?;
        sound("totals", rows < 1e18)?;
        self.rows = rows as usize;
        self.total = LabelSums { labels, squares, weight };
        self.labels.load(archive)?;
        if self.spec.classes > 0 {
            self.class_totals = archive.take("class_totals")?;
            let are_sums = self.class_totals.iter().all(|&sum| is_sum(sum));
            sound("class_totals", are_sums && self.class_totals.len() == self.spec.classes)?;
        }
        if self.spec.smooths_by_events {
            self.weights = bytemuck::cast(archive.take_array::<f64, 6>("weights", is_sum)?);
            sound("weights", self.weights.is_sound())?;
            self.update_multiplicity();
        }
        Ok(())
    }
}
