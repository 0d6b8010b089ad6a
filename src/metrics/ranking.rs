//! Each user's precision, recall, NDCG and average precision at n.

use rayon::prelude::*;

use crate::data::Pairs;

/// Hits, NDCG and average precision.
pub type RankingScores = [f64; 3];

/// Scores each user's ranked items against their row of `held`.
pub fn score_rankings(rankings: &[(u32, &[u32])], held: &Pairs, n: usize) -> Vec<RankingScores> {
    let gain = |rank: usize| 1.0 / (rank as f64 + 2.0).log2();
    let score = |&(user, ranked): &(u32, &[u32])| {
        let relevant = held.row(user as usize);
        let [mut hits, mut gains, mut precisions] = [0.0; 3];
        for (rank, _) in ranked.iter().enumerate().filter(|(_, item)| relevant.binary_search(item).is_ok()) {
            hits += 1.0;
            gains += gain(rank);
            precisions += hits / (rank + 1) as f64;
        }
        let possible = relevant.len().min(n).max(1);
        [hits, gains / (0..possible).map(gain).sum::<f64>(), precisions / relevant.len().max(1) as f64]
    };
    rankings.par_iter().map(score).collect()
}
