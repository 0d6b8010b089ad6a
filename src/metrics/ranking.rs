//! Precision, recall, NDCG and average precision at n.

use serde::Serialize;

/// Users are also summarised in quintiles of their activity.
const ACTIVITY_GROUPS: usize = 5;

/// How good one user's ranking is.
#[derive(Clone, Copy)]
pub struct UserScores {
    /// The user's training pairs.
    activity: usize,
    normalized_precision: f64,
    precision: f64,
    recall: f64,
    ndcg: f64,
    average_precision: f64,
}

impl UserScores {
    /// `relevant` is sorted, and not empty.
    pub fn new(ranked: &[u32], relevant: &[u32], n: usize, activity: usize) -> Self {
        let gain = |rank: usize| 1.0 / (rank as f64 + 2.0).log2();
        let mut hits = 0.0;
        let mut gains = 0.0;
        let mut precisions = 0.0;
        for (rank, _) in ranked.iter().enumerate().filter(|(_, item)| relevant.binary_search(item).is_ok()) {
            hits += 1.0;
            gains += gain(rank);
            precisions += hits / (rank + 1) as f64;
        }
        let possible = relevant.len().min(n);
        Self {
            activity,
            normalized_precision: hits / possible as f64,
            precision: hits / n as f64,
            recall: hits / relevant.len() as f64,
            ndcg: gains / (0..possible).map(gain).sum::<f64>(),
            average_precision: precisions / relevant.len() as f64,
        }
    }
}

/// The users who have from so many to so many training pairs.
#[derive(Serialize)]
pub struct ActivityGroup {
    pub from: usize,
    pub to: usize,
    pub users: usize,
    pub normalized_precision: f64,
    pub recall: f64,
}

#[derive(Serialize)]
pub struct RankingSummary {
    pub normalized_precision: f64,
    pub precision: f64,
    pub recall: f64,
    pub ndcg: f64,
    pub map: f64,
    /// The share of the items that were ever recommended.
    pub coverage: f64,
    pub n: usize,
    pub users: usize,
    pub by_activity: Vec<ActivityGroup>,
}

fn mean(users: &[UserScores], figure: impl Fn(&UserScores) -> f64) -> f64 {
    users.iter().map(figure).sum::<f64>() / users.len() as f64
}

impl RankingSummary {
    /// The means over one or more users.
    pub fn new(mut users: Vec<UserScores>, n: usize, coverage: f64) -> Self {
        users.sort_by_key(|user| user.activity);
        let edge = |group: usize| users[(users.len() * group).div_ceil(ACTIVITY_GROUPS) - 1].activity;
        let edges: Vec<usize> = (1..ACTIVITY_GROUPS).map(edge).collect();
        let group_of = |user: &UserScores| edges.partition_point(|&edge| edge < user.activity);
        let by_activity = users.chunk_by(|a, b| group_of(a) == group_of(b)).map(|group| ActivityGroup {
            from: group[0].activity,
            to: group[group.len() - 1].activity,
            users: group.len(),
            normalized_precision: mean(group, |user| user.normalized_precision),
            recall: mean(group, |user| user.recall),
        });
        Self {
            normalized_precision: mean(&users, |user| user.normalized_precision),
            precision: mean(&users, |user| user.precision),
            recall: mean(&users, |user| user.recall),
            ndcg: mean(&users, |user| user.ndcg),
            map: mean(&users, |user| user.average_precision),
            coverage,
            n,
            users: users.len(),
            by_activity: by_activity.collect(),
        }
    }
}
