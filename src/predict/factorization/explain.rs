//! A row's score split into the bias, the fields and, for FFM, the pairs of fields.

use super::{Machine, ffm};
use crate::error::Result;
use crate::features::Rows;
use crate::runtime::Job;

fn dot(left: &[f32], right: &[f32]) -> f32 {
    left.iter().zip(right).map(|(a, b)| a * b).sum()
}

impl Machine {
    pub(super) fn explain_rows(&self, rows: &Rows, job: &Job) -> Result<Vec<f32>> {
        let fields = rows.fields;
        let factors = self.method.factors;
        let width = self.method.parameters(fields);
        let mut shares = Vec::new();
        let mut sums = vec![0.0; fields * width];
        let linear = if self.method.field_aware { ffm::linear_scale(fields) } else { 1.0 };
        let slabs = || self.shards.iter().flat_map(|shard| &shard.slabs);
        for row in 0..rows.rows {
            job.check()?;
            // For each field, the sum of its features' parameters times their values.
            sums.fill(0.0);
            for slab in slabs() {
                for at in rows.field(row, slab.field) {
                    slab.add_to(&mut sums[slab.field * width..], rows.ids[at] as usize, rows.value(at));
                }
            }
            shares.push(self.bias.weight);
            let first = shares.len();
            shares.extend(sums.chunks(width).map(|field| linear * field[width - 1]));
            let vector = |field: usize, block: usize| &sums[field * width + block * factors..][..factors];
            if self.method.field_aware {
                for (left, right) in
                    (0..fields).flat_map(|left| (left + 1..fields).map(move |right| (left, right)))
                {
                    shares.push(2.0 / fields as f32 * dot(vector(left, right - 1), vector(right, left)));
                }
                continue;
            }
            // In FM a feature takes half of each pair that it is in.
            let total: Vec<f32> =
                (0..factors).map(|factor| sums[factor..].iter().step_by(width).sum()).collect();
            for slab in slabs() {
                for at in rows.field(row, slab.field) {
                    let mut own = vec![0.0; width];
                    slab.add_to(&mut own, rows.ids[at] as usize, rows.value(at));
                    let own = &own[..factors];
                    shares[first + slab.field] += (dot(own, &total) - dot(own, own)) / 2.0;
                }
            }
        }
        let width = shares.len().checked_div(rows.rows).unwrap_or(1);
        Ok(self.method.objective.shares(shares, width))
    }
}
