//! Adding the changes of many rows' messages to their groups' sites.
//!
//! Neighbouring rows of one group each wait for the last one's sum, so several blocks take turns. Each site still
//! gets its changes in the order of the rows.

use super::gaussian::Site;
use crate::runtime::even_size;
use crate::simd::*;

pub(super) const INTERLEAVED_BLOCKS: usize = 4;

/// What some tiles add to the sites of a plain block.
pub(super) struct SiteChanges<'a> {
    pub sites: &'a mut [Site],
    pub codes: &'a [u32],
    /// For each of those tiles: the precision and the shift of each row in turn.
    pub changes: &'a [[Line; 2]],
}

#[inline(always)]
fn add_interleaved<const N: usize>(blocks: &mut [SiteChanges], tiles: &[usize]) {
    let blocks: &mut [SiteChanges; N] = blocks.try_into().expect("N is their number");
    for (place, &tile) in tiles.iter().enumerate() {
        let mut of_tile = blocks.each_mut().map(|block| {
            let changes: &[[f32; 2]; LANES] = bytemuck::cast_ref(&block.changes[place]);
            (&mut *block.sites, &block.codes.as_chunks::<LANES>().0[tile], changes)
        });
        for lane in 0..LANES {
            for (sites, codes, changes) in &mut of_tile {
                let site = &mut sites[codes[lane] as usize];
                *site = *site + Site::of_message(changes[lane][0], changes[lane][1]);
            }
        }
    }
}

pub(super) fn add_to_sites(blocks: &mut [SiteChanges], tiles: &[usize]) {
    for blocks in blocks.chunks_mut(even_size(blocks.len(), INTERLEAVED_BLOCKS)) {
        with_constant!(blocks.len(), [1, 2, 3, 4], N => vectorised!(_ => add_interleaved::<N>(blocks, tiles)));
    }
}
