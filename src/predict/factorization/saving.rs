//! A machine's parameters value by value, whatever their layout in memory: for files, and for merging.

use std::sync::Arc;

use rayon::prelude::*;

use super::slab::{Cell, Slab};
use super::slots::Slots;
use super::{Bias, Machine, Method};
use crate::archive::{Archive, Parts, sound};
use crate::error::Result;
use crate::predict::coordinates::{self, Coordinate, Coordinates};
use crate::predict::merging::{Mergeable, as_kind};
use crate::predict::{Detail, Scorer};
use crate::runtime::Job;
use crate::simd::Line;

/// The number of the bias among the values, whose others are a field and then a slot.
const BIAS: u64 = u64::MAX;

fn field_and_slot(value: u64) -> (usize, usize) {
    ((value >> 32) as usize, value as u32 as usize)
}

impl Machine {
    fn slabs_of(&self, field: usize) -> impl Iterator<Item = &Slab> {
        self.slab_places[field].iter().map(|place| &self.shards[place.shard].slabs[place.slab])
    }

    fn each_slab_mut(&mut self, field: usize, mut change: impl FnMut(&mut Slab)) {
        for place in &self.slab_places[field] {
            change(&mut self.shards[place.shard].slabs[place.slab]);
        }
    }

    /// Saves one of the two lines of a field's cells. A parameter that no lane holds is `blank`.
    fn save_lines<'a>(
        &'a self,
        parts: &mut Parts<'a>,
        name: &str,
        field: usize,
        line: fn(&Cell) -> &Line,
        blank: f32,
    ) {
        let count = self.slots[field].count();
        parts.put_with::<f32>(name, count * self.width(), move |out| {
            let mut parameters = vec![blank; self.width()];
            (0..count).try_for_each(|slot| {
                for slab in self.slabs_of(field) {
                    slab.each_lane(slot, |parameter, cell, lane| parameters[parameter] = line(cell).0[lane]);
                }
                out.write_all(bytemuck::cast_slice(&parameters))
            })
        });
    }

    pub(super) fn save_parameters<'a>(&'a self, parts: &mut Parts<'a>, detail: Detail) {
        for (field, slots) in self.slots.iter().enumerate() {
            slots.save(parts, &format!("field.{field}"), detail == Detail::Full);
            self.save_lines(parts, &format!("field.{field}.weights"), field, |cell| &cell.weights, 0.0);
            if detail != Detail::Compact {
                self.save_lines(parts, &format!("field.{field}.squares"), field, |cell| &cell.squares, 1.0);
            }
        }
        parts.put("bias", vec![self.bias.weight, self.bias.squares]);
        parts.put("steps", vec![self.steps]);
    }

    fn load_lines(
        &mut self,
        archive: &Archive,
        name: &str,
        field: usize,
        line: fn(&mut Cell) -> &mut Line,
        valid: impl Fn(f32) -> bool,
    ) -> Result<()> {
        let width = self.width();
        archive.each_chunk(name, [self.slots[field].count(), width], valid, |first, chunk| {
            self.each_slab_mut(field, |slab| {
                for (slot, parameters) in (first..).zip(chunk.chunks(width)) {
                    slab.each_lane_mut(slot, |parameter, cell, lane| {
                        line(cell).0[lane] = parameters[parameter]
                    });
                }
            });
        })
    }

    pub(super) fn load(
        method: Method,
        fields: usize,
        seed: u64,
        archive: &Archive,
        compact: bool,
    ) -> Result<Self> {
        method.check(fields)?;
        // Every length is checked against the file before anything of that size is allocated.
        let mut slots = Vec::new();
        for name in (0..fields).map(|field| format!("field.{field}")) {
            let field = Slots::load(archive, &name)?;
            sound(
                &name,
                archive.length::<f32>(&format!("{name}.weights"))?
                    == field.count() * method.parameters(fields),
            )?;
            slots.push(field);
        }
        let mut machine = Self::new(method, fields, seed)?;
        machine.slabs().try_for_each(|slab| slab.grow(slots[slab.field].count()))?;
        machine.slots = Arc::new(slots);
        for field in 0..fields {
            let name = |part: &str| format!("field.{field}.{part}");
            machine.load_lines(archive, &name("weights"), field, |cell| &mut cell.weights, f32::is_finite)?;
            if !compact {
                machine.load_lines(
                    archive,
                    &name("squares"),
                    field,
                    |cell| &mut cell.squares,
                    |sum| sum >= 1.0,
                )?;
            }
        }
        let [weight, squares] = archive.take_array("bias", |value: f32| !value.is_nan())?;
        sound("bias", weight.is_finite() && squares >= 1.0)?;
        machine.bias = Bias { weight, squares };
        [machine.steps] = archive.take_array("steps", |steps: u64| steps < 1 << 62)?;
        Ok(machine)
    }
}

impl Coordinates for Machine {
    fn rate(&self) -> f64 {
        self.method.learning_rate.into()
    }

    fn width(&self) -> usize {
        self.method.parameters(self.slots.len())
    }

    fn changed_values(&self, before: &Self) -> Vec<u64> {
        let of_field = |field: usize| {
            let mut has_changed = vec![false; self.slots[field].count()];
            for (now, then) in self.slabs_of(field).zip(before.slabs_of(field)) {
                for (cell, (ours, theirs)) in now.cells.iter().zip(&then.cells).enumerate() {
                    has_changed[cell / now.stride] |= bytemuck::bytes_of(ours) != bytemuck::bytes_of(theirs);
                }
            }
            Vec::from_iter(
                (0..)
                    .zip(has_changed)
                    .filter(|&(_, has_changed)| has_changed)
                    .map(|(slot, _)| (field as u64) << 32 | slot),
            )
        };
        (0..self.slots.len()).into_par_iter().flat_map(of_field).chain([BIAS]).collect()
    }

    fn read(&self, value: u64, out: &mut [Coordinate]) {
        out.fill(Coordinate::default());
        if value == BIAS {
            out[0] = self.bias;
            return;
        }
        let (field, slot) = field_and_slot(value);
        for slab in self.slabs_of(field) {
            slab.each_lane(slot, |parameter, cell, lane| {
                out[parameter] = Coordinate { weight: cell.weights.0[lane], squares: cell.squares.0[lane] };
            });
        }
    }

    fn write(&mut self, value: u64, coordinates: &[Coordinate]) {
        if value == BIAS {
            self.bias = coordinates[0];
            return;
        }
        let (field, slot) = field_and_slot(value);
        self.each_slab_mut(field, |slab| {
            slab.each_lane_mut(slot, |parameter, cell, lane| {
                cell.weights.0[lane] = coordinates[parameter].weight;
                cell.squares.0[lane] = coordinates[parameter].squares;
            });
        });
    }
}

impl Mergeable for Machine {
    fn changes_since(&self, before: &dyn Scorer) -> Result<Parts<'static>> {
        Ok(coordinates::changes(as_kind(before), self))
    }

    fn merge(&mut self, changes: &[Archive], rows: usize, _: &Job) -> Result<()> {
        self.steps += rows as u64;
        coordinates::merge(self, changes)
    }

    fn counts_values(&self) -> bool {
        true
    }

    fn only_count(&mut self) {
        self.method.min_count = u32::MAX;
    }

    fn absorb_counts(&mut self, saved: &Archive, job: &Job) -> Result<()> {
        let min_count = self.method.min_count;
        Arc::make_mut(&mut self.slots).par_iter_mut().enumerate().try_for_each(|(field, ours)| {
            let (keys, counts) = Slots::load_rare(saved, &format!("field.{field}"))?;
            ours.tally(&keys, counts.into_iter(), min_count, job).map(drop)
        })
    }
}
