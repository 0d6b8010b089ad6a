//! The parameters value by value, whatever their layout in memory: for files, and for merging.

use std::sync::Arc;

use rayon::prelude::*;

use super::{BLANK, FactorizationMachine, FieldVocabulary, FmConfig};
use crate::archive::{Archive, Parts, sound};
use crate::error::Result;
use crate::predict::gradient::{Coordinate, Coordinates};
use crate::predict::{Detail, ModelSpec};
use crate::runtime::Tasks;

/// The number of the bias among the values, whose others are a field and then a slot.
const BIAS: u64 = u64::MAX;

fn field_and_slot(value: u64) -> (usize, usize) {
    ((value >> 32) as usize, value as u32 as usize)
}

/// The lines of a cell that a file has, each with its place in the cell.
fn saved_lines(detail: Detail) -> &'static [(&'static str, usize)] {
    if detail == Detail::Compact { &[("weights", 0)] } else { &[("weights", 0), ("squares", 1)] }
}

impl FactorizationMachine {
    pub fn save_parameters<'a>(&'a self, parts: &mut Parts<'a>, detail: Detail) {
        for (field, vocabulary) in self.vocabularies.iter().enumerate() {
            vocabulary.save(parts, &format!("field.{field}"), detail == Detail::Full);
            let count = vocabulary.count();
            for &(name, line) in saved_lines(detail) {
                parts.put_with::<f32>(&format!("field.{field}.{name}"), count * self.width(), move |out| {
                    // A parameter that no lane holds stays blank.
                    let mut saved = vec![BLANK.lines()[line].0[0]; self.width()];
                    (0..count).try_for_each(|slot| {
                        for table in self.tables_of(field) {
                            table.each_lane(slot, |at, cell, lane| saved[at] = cell.lines()[line].0[lane]);
                        }
                        out.write_all(bytemuck::cast_slice(&saved))
                    })
                });
            }
        }
        parts.put("bias", vec![self.bias.weight, self.bias.squares]);
        parts.put("steps", vec![self.steps]);
    }

    pub fn load(config: FmConfig, spec: ModelSpec, archive: &Archive, detail: Detail) -> Result<Self> {
        let fields = spec.schema.fields();
        config.check(fields)?;
        let width = config.parameters(fields);
        // Every length is checked against the file before anything of that size is allocated.
        let mut vocabularies = Vec::new();
        for name in (0..fields).map(|field| format!("field.{field}")) {
            let vocabulary = FieldVocabulary::load(archive, &name)?;
            let weights = archive.length::<f32>(&format!("{name}.weights"))?;
            sound(&name, weights == vocabulary.count() * width)?;
            vocabularies.push(vocabulary);
        }
        let mut machine = Self::new(config, spec)?;
        machine.tables_mut().try_run_each(|table| table.grow(vocabularies[table.field].count()))?;
        machine.vocabularies = Arc::new(vocabularies);
        for field in 0..fields {
            let shape = [machine.vocabularies[field].count(), width];
            for &(name, line) in saved_lines(detail) {
                let is_valid = |number: f32| if line == 0 { number.is_finite() } else { number >= 1.0 };
                archive.each_chunk(&format!("field.{field}.{name}"), shape, is_valid, |first, chunk| {
                    machine.each_table_mut(field, |table| {
                        for (slot, saved) in (first..).zip(chunk.chunks(width)) {
                            table.each_lane_mut(slot, |at, cell, lane| {
                                cell.lines_mut()[line].0[lane] = saved[at]
                            });
                        }
                    });
                })?;
            }
        }
        let [weight, squares] = archive.take_array("bias", |value: f32| !value.is_nan())?;
        sound("bias", weight.is_finite() && squares >= 1.0)?;
        machine.bias = Coordinate { weight, squares };
        [machine.steps] = archive.take_array("steps", |steps: u64| steps < 1 << 62)?;
        Ok(machine)
    }
}

impl Coordinates for FactorizationMachine {
    fn rate(&self) -> f64 {
        self.rate.into()
    }

    fn width(&self) -> usize {
        self.config.parameters(self.vocabularies.len())
    }

    fn changed_values(&self, before: &Self) -> Vec<u64> {
        let of_field = |field: usize| {
            let mut has_changed = vec![false; self.vocabularies[field].count()];
            for (now, then) in self.tables_of(field).zip(before.tables_of(field)) {
                for (cell, (ours, theirs)) in now.cells.iter().zip(&then.cells).enumerate() {
                    has_changed[cell / now.stride] |= bytemuck::bytes_of(ours) != bytemuck::bytes_of(theirs);
                }
            }
            let changed = (0..).zip(has_changed).filter(|&(_, has_changed)| has_changed);
            Vec::from_iter(changed.map(|(slot, _)| (field as u64) << 32 | slot))
        };
        let by_field = (0..self.vocabularies.len()).into_par_iter().map(of_field).collect_vec();
        by_field.into_iter().flatten().chain([BIAS]).collect()
    }

    fn read(&self, value: u64, out: &mut [Coordinate]) {
        out.fill(Coordinate::default());
        if value == BIAS {
            out[0] = self.bias;
            return;
        }
        let (field, slot) = field_and_slot(value);
        for table in self.tables_of(field) {
            table.each_lane(slot, |parameter, cell, lane| {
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
        self.each_table_mut(field, |table| {
            table.each_lane_mut(slot, |parameter, cell, lane| {
                cell.weights.0[lane] = coordinates[parameter].weight;
                cell.squares.0[lane] = coordinates[parameter].squares;
            });
        });
    }

    fn begin_merge(&mut self, _: usize, rows: usize) -> Result<()> {
        self.steps += rows as u64;
        Ok(())
    }
}
