//! Copying some rows of a field, in a new order.

use std::convert::identity;

use bytemuck::Zeroable;
use rayon::prelude::*;

use super::chunk::{FieldChunk, Pick};
use crate::data::{Interner, UNSEEN, picked};
use crate::error::{Result, ensure};
use crate::features::FieldFeatures;
use crate::memory::zeroed;
use crate::predict::effects::config::FeatureId;
use crate::runtime::{Job, SharedSorts, Tasks};

/// More would leave the cache while they are written; with fewer, a field is gone through more often.
const ROWS_A_PART: usize = 1 << 19;

/// A plan to fetch the same rows from many fields, which all lie in chunks of the same lengths.
///
/// Fetching each row from anywhere would miss the cache every time. So the result is made a part at a time, whose
/// rows are read in the order in which they lie.
pub struct Gather {
    parts: Vec<GatherPart>,
}

struct GatherPart {
    /// By chunk and row; and where each chunk's start.
    picks: Vec<Pick>,
    starts: Vec<usize>,
}

impl GatherPart {
    fn new(lengths: &[usize], rows: &[u32]) -> Self {
        let mut picks = Vec::from_iter(rows.iter().zip(0..).map(|(&row, place)| Pick { row, place }));
        picks.shared_sort_by_key(|pick| pick.row);
        let (mut starts, mut first_row) = (vec![0], 0);
        for &length in lengths {
            let start = starts[starts.len() - 1];
            let end = start + picks[start..].partition_point(|pick| pick.row < first_row + length as u32);
            picks[start..end].iter_mut().for_each(|pick| pick.row -= first_row);
            starts.push(end);
            first_row += length as u32;
        }
        Self { picks, starts }
    }

    fn by_chunk(&self) -> impl Iterator<Item = &[Pick]> {
        self.starts.windows(2).map(|ends| &self.picks[ends[0]..ends[1]])
    }

    /// The chunk of each wanted row in turn, and its number there.
    fn locations(&self) -> Vec<(usize, usize)> {
        let mut locations = vec![(0, 0); self.picks.len()];
        for (chunk, picks) in self.by_chunk().enumerate() {
            picks.iter().for_each(|pick| locations[pick.place as usize] = (chunk, pick.row as usize));
        }
        locations
    }
}

impl Gather {
    pub fn new(lengths: &[usize], rows: &[u32]) -> Self {
        Self { parts: rows.par_chunks(ROWS_A_PART).map(|rows| GatherPart::new(lengths, rows)).collect_vec() }
    }

    pub fn rows(&self) -> usize {
        self.parts.iter().map(|part| part.picks.len()).sum()
    }

    /// For a plain field: what `convert` makes of each wanted row's item. `by_id` has one for each id of each chunk.
    fn items<Item: Copy + Sync, T: Zeroable + Send>(
        &self,
        chunks: &[FieldChunk],
        by_id: &[&[Item]],
        convert: impl Fn(Item) -> T + Sync,
    ) -> Result<Vec<T>> {
        let mut all = zeroed(self.rows())?;
        all.par_chunks_mut(ROWS_A_PART).zip(&self.parts).run_each(|(out, part)| {
            for ((chunk, by_id), picks) in chunks.iter().zip(by_id).zip(part.by_chunk()) {
                chunk.copy_rows(picks, |id| convert(by_id[id]), out);
            }
        });
        Ok(all)
    }

    /// For a plain field: what `convert` makes of each wanted row's id.
    pub fn plain<T: Zeroable + Send>(
        &self,
        chunks: &[FieldChunk],
        convert: impl Fn(FeatureId) -> T + Sync,
    ) -> Result<Vec<T>> {
        self.items(chunks, &Vec::from_iter(chunks.iter().map(FieldChunk::ids)), convert)
    }

    /// For a plain field: a number for each wanted row's id, in order of first appearance; and those ids.
    /// Only the chunks' ids are hashed, or the rows' if those are fewer.
    pub fn numbered(&self, chunks: &[FieldChunk], job: &Job) -> Result<(Vec<u32>, Vec<FeatureId>)> {
        let mut all = Interner::default();
        let ids = Vec::from_iter(chunks.iter().map(FieldChunk::ids));
        if ids.iter().map(|ids| ids.len()).sum::<usize>() >= self.rows() {
            let codes = all.intern_slice(&self.plain(chunks, identity)?, job)?;
            return Ok((codes, all.into_keys()));
        }
        let numbers = all.intern_slice(&ids.concat(), job)?;
        let mut rest = &numbers[..];
        let by_id = Vec::from_iter(ids.iter().map(|ids| rest.split_off(..ids.len()).unwrap_or_default()));
        let mut codes = self.items(chunks, &by_id, identity)?;
        let all = all.into_keys();
        let (mut new_codes, mut firsts) = (vec![UNSEEN; all.len()], Vec::with_capacity(all.len()));
        for code in &mut codes {
            let new = &mut new_codes[*code as usize];
            if *new == UNSEEN {
                *new = firsts.len() as u32;
                firsts.push(*code);
            }
            *code = *new;
        }
        Ok((codes, picked(&all, &firsts)))
    }

    /// Unless the result is plain, it has all its values and ends.
    pub fn of(&self, chunks: &[FieldChunk]) -> Result<FieldFeatures> {
        if chunks.iter().all(FieldChunk::is_plain) {
            return Ok(FieldFeatures::of(self.plain(chunks, identity)?));
        }
        let mut gathered = FieldFeatures::default();
        for (chunk, row) in self.parts.iter().flat_map(GatherPart::locations) {
            chunks[chunk].push_row(row, &mut gathered);
        }
        ensure!(
            u32::try_from(gathered.keys.len()).is_ok(),
            "a column's lists hold over 4 billion values; pass fewer rows"
        );
        gathered.values.resize(gathered.keys.len(), 1.0);
        Ok(gathered)
    }
}

#[cfg(test)]
mod tests {
    use super::super::chunk::Packer;
    use super::*;
    use crate::hash::combine;
    use crate::runtime::run;

    const LENGTHS: [usize; 5] = [700, 0, 1, 3000, 64];

    /// The second field of a column in chunks, packed where they can be, and each of its rows' keys.
    fn field(keys_of: impl Fn(u64, u64) -> Vec<FeatureId>) -> (Vec<FieldChunk>, Vec<Vec<FeatureId>>) {
        let mut by_row = Vec::new();
        let chunk = |length: usize| {
            let rows = by_row.len() as u64..(by_row.len() + length) as u64;
            let first = Vec::from_iter(rows.clone().map(|row| combine(0, row) % 20));
            let mut second = FieldFeatures::default();
            for (row, &id) in rows.zip(&first) {
                let keys = keys_of(row, id);
                second.push_as_one_row(&FieldFeatures::of(keys.clone()), 0..keys.len());
                by_row.push(keys);
            }
            second.simplify();
            let mut packer = Packer::default();
            packer.packed(0, FieldFeatures::of(first));
            packer.packed(0, second)
        };
        (LENGTHS.map(chunk).into(), by_row)
    }

    #[test]
    fn each_wanted_row_gets_its_own_features() {
        let fields = [
            field(|_, id| vec![id / 3]),
            field(|row, id| vec![id + u64::from(row == 2000)]),
            field(|row, _| vec![row]),
            field(|row, id| vec![id; if row < 700 { row as usize % 3 } else { 1 }]),
        ];
        let count = LENGTHS.iter().sum::<usize>() as u64;
        let check = |job: &Job| {
            for wanted in [0, 5, 10_000, ROWS_A_PART as u64 + 9] {
                let rows = Vec::from_iter((0..wanted).map(|place| (combine(1, place) % count) as u32));
                let gather = Gather::new(&LENGTHS, &rows);
                for (chunks, by_row) in &fields {
                    let found = gather.of(chunks)?;
                    for (place, &row) in rows.iter().enumerate() {
                        assert_eq!(found.keys[found.span(place)], by_row[row as usize]);
                    }
                    if chunks.iter().all(FieldChunk::is_plain) {
                        let mut plain = Interner::default();
                        let codes = Vec::from_iter(found.keys.iter().map(|&key| plain.insert(key)));
                        assert_eq!(gather.numbered(chunks, job)?, (codes, plain.into_keys()));
                    }
                }
            }
            Ok(())
        };
        run(2, &Job::default(), || true, check).unwrap();
    }
}
