//! Integer hashing, and the counter-based randomness built on it.
//!
//! Saved models depend on [`mix`] and [`combine`], so they never change.

use rand::{SeedableRng, rngs::Xoshiro256PlusPlus};

/// 2^64 over the golden ratio: the increment of SplitMix64.
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

/// The SplitMix64 finaliser: a bijection in which every bit of the input affects every bit of the output.
#[inline(always)]
pub fn mix(x: u64) -> u64 {
    let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

/// A hash of `value` in the context `seed`. The order of the two matters.
#[inline(always)]
pub fn combine(seed: u64, value: u64) -> u64 {
    mix(mix(seed.wrapping_add(GOLDEN)) ^ value)
}

/// A folded multiply: a cheaper hash, for tables that live only in memory.
#[inline(always)]
pub fn scatter(x: u64) -> u64 {
    let wide = u128::from(x ^ 0x2d35_8dcc_aa6c_78a5) * u128::from(GOLDEN);
    (wide >> 64) as u64 ^ wide as u64
}

/// A number in [0, 1) from a hash.
#[inline(always)]
pub fn unit(hash: u64) -> f32 {
    (hash >> 40) as f32 / (1 << 24) as f32
}

/// What a seed is being used for, so that two uses never share their draws.
#[derive(Clone, Copy)]
pub enum Purpose {
    Folds = 1,
    Validation,
    Negatives,
    Shuffle,
    Start,
    HeldPairs,
    Draw,
    Replicate,
    TreeFeatures,
    Examples,
    Choice,
    Shards,
    SampledUsers,
}

impl Purpose {
    pub fn seed(self, seed: u64) -> u64 {
        combine(self as u64, seed)
    }

    /// An independent generator for each `stream`, so that threads need not share one.
    pub fn generator(self, seed: u64, stream: u64) -> Xoshiro256PlusPlus {
        Xoshiro256PlusPlus::seed_from_u64(combine(self.seed(seed), stream))
    }
}
