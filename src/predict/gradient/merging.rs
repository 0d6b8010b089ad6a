//! Combining what several workers learned by AdaGrad from one common state.
//!
//! Adding their steps is right for a rare weight, which each worker barely moves. Averaging is right for
//! a common one, which each moves all the way. AdaGrad's sums tell which it is: as each grows from n0 to n,
//! a value's weights together close about 1 - exp(-k * 2 * rate * sum(sqrt(n) - sqrt(n0))) of the gap to its
//! best score. So the summed steps are scaled to what one pass over all the rows would have closed.

use rayon::prelude::*;

use crate::archive::{Archive, Parts};
use crate::error::Result;
use crate::runtime::{SharedSorts, in_order};

/// The k above: about how many values of a row close the same gap together. More is nearer to averaging.
const VALUES_PER_GAP: f64 = 4.0;

/// A weight and the sum of its squared gradients, or a change of both.
#[derive(Clone, Copy, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Coordinate {
    pub weight: f32,
    pub squares: f32,
}

/// A learner seen as numbered values, each with the same number of coordinates.
pub trait Coordinates: Sync {
    fn rate(&self) -> f64;

    /// The coordinates of a value.
    fn width(&self) -> usize;

    /// The values that may differ from those of `before`, ascending.
    fn changed_values(&self, before: &Self) -> Vec<u64>;

    fn read(&self, value: u64, out: &mut [Coordinate]);

    fn write(&mut self, value: u64, coordinates: &[Coordinate]);

    /// So many values are about to be written, which the workers learned from so many rows.
    fn begin_merge(&mut self, values: usize, rows: usize) -> Result<()>;
}

/// How one worker changed the values that it saw.
pub fn changes<C: Coordinates>(before: &C, after: &C) -> Parts<'static> {
    let values = after.changed_values(before);
    let mut changes = vec![Coordinate::default(); values.len() * after.width()];
    let each = changes.par_chunks_mut(after.width()).zip(&values).with_min_len(256);
    each.for_each_with(vec![Coordinate::default(); after.width()], |old, (new, &value)| {
        before.read(value, old);
        after.read(value, new);
        for (new, old) in new.iter_mut().zip(old) {
            new.weight -= old.weight;
            new.squares -= old.squares;
        }
    });
    let mut parts = Parts::default();
    parts.put("values", values);
    parts.put::<f32>("changes", bytemuck::cast_vec(changes));
    parts
}

struct WorkerChanges {
    values: Vec<u64>,
    changes: Vec<Coordinate>,
}

impl WorkerChanges {
    fn load(archive: &Archive, width: usize) -> Result<Self> {
        let values: Vec<u64> = archive.take("values")?;
        let mut changes = vec![Coordinate::default(); values.len() * width];
        archive.read_into::<f32>("changes", 0, bytemuck::cast_slice_mut(&mut changes))?;
        Ok(Self { values, changes })
    }
}

/// Moves one value's coordinates by the changes that some workers made to them.
fn step(coordinates: &mut [Coordinate], workers: &[&[Coordinate]], rate: f64) {
    let total = |place: usize| {
        workers.iter().fold(Coordinate::default(), |sum, changes| Coordinate {
            weight: sum.weight + changes[place].weight,
            squares: sum.squares + changes[place].squares,
        })
    };
    let gap_closed = |squares_added: &dyn Fn(usize) -> f32| {
        // Written so that it keeps its digits where the sum has grown large.
        let growth = |(place, start): (usize, &Coordinate)| {
            let added = squares_added(place);
            added / ((start.squares + added).sqrt() + start.squares.sqrt()).max(f32::MIN_POSITIVE)
        };
        -(-VALUES_PER_GAP * 2.0 * rate * f64::from(coordinates.iter().enumerate().map(growth).sum::<f32>()))
            .exp_m1()
    };
    let mut scale = 1.0;
    if workers.len() > 1 {
        let apart: f64 = workers.iter().map(|changes| gap_closed(&|place| changes[place].squares)).sum();
        scale = if apart > 0.0 { (gap_closed(&|place| total(place).squares) / apart) as f32 } else { 1.0 };
    }
    for (place, coordinate) in coordinates.iter_mut().enumerate() {
        let change = total(place);
        coordinate.weight += scale * change.weight;
        coordinate.squares += change.squares;
    }
}

/// Applies the changes that several copies of `learner` made, which learned `rows` rows in all.
pub fn merge(learner: &mut impl Coordinates, changes: &[Archive], rows: usize) -> Result<()> {
    /// The coordinates that are worked out in parallel before they are written: 2 MiB of them.
    const AT_ONCE: usize = 1 << 18;
    let width = learner.width();
    let workers = in_order(changes.par_iter().map(|archive| WorkerChanges::load(archive, width)))?;
    let mut values = Vec::from_iter(workers.iter().flat_map(|worker| &worker.values).copied());
    values.shared_sort();
    values.dedup();
    learner.begin_merge(values.len(), rows)?;
    let mut merged = Vec::new();
    for values in values.chunks(AT_ONCE.div_ceil(width)) {
        merged.resize(values.len() * width, Coordinate::default());
        let reader = &*learner;
        merged.par_chunks_mut(width).zip(values).with_min_len(64).for_each_with(
            Vec::new(),
            |own, (coordinates, value)| {
                own.clear();
                own.extend(workers.iter().filter_map(|worker| {
                    Some(&worker.changes[worker.values.binary_search(value).ok()? * width..][..width])
                }));
                reader.read(*value, coordinates);
                step(coordinates, own, reader.rate());
            },
        );
        values
            .iter()
            .zip(merged.chunks(width))
            .for_each(|(&value, coordinates)| learner.write(value, coordinates));
    }
    Ok(())
}
