//! Combining what several workers learned from one common state.
//!
//! Adding their steps is right for a rare weight, which each worker barely moves. Averaging is right for
//! a common one, which each moves all the way. AdaGrad's sums tell which it is: as each grows from n0 to n,
//! a value's weights together close about 1 - exp(-k * 2 * rate * sum(sqrt(n) - sqrt(n0))) of the gap to its
//! best score. So the summed steps are scaled to what one pass over all the rows would have closed.

use crate::archive::{Archive, Parts};
use crate::error::Result;
use crate::runtime::Job;

/// The k above: about how many values of a row close the same gap together.
const CROWDING: f64 = 4.0;

/// A weight and the sum of its squared gradients, or a change of both.
#[derive(Clone, Copy, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Coordinate {
    pub weight: f32,
    pub squares: f32,
}

/// A learner seen as numbered values, each with the same number of coordinates.
pub trait Mergeable {
    fn rate(&self) -> f64;

    /// The coordinates of a value.
    fn width(&self) -> usize;

    /// The values that may have been learned, ascending.
    fn values(&self) -> Vec<u64>;

    fn read(&self, value: u64, out: &mut [Coordinate]);

    fn write(&mut self, value: u64, coordinates: &[Coordinate]);

    /// Notes rows that the workers have learned.
    fn note_rows(&mut self, _rows: usize) {}

    /// Whether the workers must count their values first, to agree on a vocabulary.
    fn counts_values(&self) -> bool {
        false
    }

    /// From now on, counts values without giving any of them weights.
    fn only_count(&mut self) {}

    /// Adds the counts that such a copy has saved.
    fn absorb_counts(&mut self, _saved: &Archive, _job: &Job) -> Result<()> {
        Ok(())
    }
}

/// How one worker changed the values that it met.
pub struct Steps {
    values: Vec<u64>,
    changes: Vec<Coordinate>,
}

impl Steps {
    pub fn between(before: &dyn Mergeable, after: &dyn Mergeable) -> Self {
        let mut steps = Self { values: Vec::new(), changes: Vec::new() };
        let mut old = vec![Coordinate::default(); after.width()];
        let mut new = old.clone();
        for value in after.values() {
            before.read(value, &mut old);
            after.read(value, &mut new);
            if old != new {
                steps.values.push(value);
                steps.changes.extend(old.iter().zip(&new).map(|(old, new)| Coordinate {
                    weight: new.weight - old.weight,
                    squares: new.squares - old.squares,
                }));
            }
        }
        steps
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        parts.put("values", &self.values);
        parts.put::<f32>("changes", bytemuck::cast_slice(&self.changes));
    }

    pub fn load(archive: &Archive, width: usize) -> Result<Self> {
        let values: Vec<u64> = archive.take("values")?;
        let mut changes = vec![Coordinate::default(); values.len() * width];
        archive.read_into::<f32>("changes", 0, bytemuck::cast_slice_mut(&mut changes))?;
        Ok(Self { values, changes })
    }
}

/// Applies the steps that several copies of `learner` took.
pub fn merge(learner: &mut dyn Mergeable, workers: &[Steps]) {
    let width = learner.width();
    let speed = CROWDING * 2.0 * learner.rate();
    let mut places = vec![0; workers.len()];
    let mut coordinates = vec![Coordinate::default(); width];
    let mut total = coordinates.clone();
    while let Some(&value) =
        workers.iter().zip(&places).filter_map(|(steps, &place)| steps.values.get(place)).min()
    {
        learner.read(value, &mut coordinates);
        let gap_closed = |changes: &[Coordinate]| {
            let growth = |(start, change): (&Coordinate, &Coordinate)| {
                (f64::from(start.squares) + f64::from(change.squares)).sqrt()
                    - f64::from(start.squares).sqrt()
            };
            -(-speed * coordinates.iter().zip(changes).map(growth).sum::<f64>()).exp_m1()
        };
        let mut closed_apart = 0.0;
        total.fill(Coordinate::default());
        for (steps, place) in workers.iter().zip(&mut places) {
            if steps.values.get(*place) == Some(&value) {
                let changes = &steps.changes[*place * width..][..width];
                closed_apart += gap_closed(changes);
                for (sum, change) in total.iter_mut().zip(changes) {
                    sum.weight += change.weight;
                    sum.squares += change.squares;
                }
                *place += 1;
            }
        }
        let scale = if closed_apart > 0.0 { (gap_closed(&total) / closed_apart) as f32 } else { 1.0 };
        for (coordinate, change) in coordinates.iter_mut().zip(&total) {
            coordinate.weight += scale * change.weight;
            coordinate.squares += change.squares;
        }
        learner.write(value, &coordinates);
    }
}
