//! Precision, recall, NDCG, average precision, hit rate and reciprocal rank at n.

use std::collections::HashSet;

use serde::Serialize;

/// Users are also summarised in quintiles of their activity.
const ACTIVITY_GROUPS: usize = 5;
/// The standard errors on each side of a 95% interval.
const STANDARD_ERRORS: f64 = 1.96;

/// How good one ranking is. A user may have several, each for another event.
#[derive(Clone, Copy)]
pub struct UserScores {
    user: usize,
    is_unknown: bool,
    /// The user's training pairs, and any later events that the model was told.
    activity: usize,
    normalized_precision: f64,
    precision: f64,
    recall: f64,
    ndcg: f64,
    average_precision: f64,
    reciprocal_rank: f64,
}

impl UserScores {
    /// `relevant` is sorted, and not empty.
    pub fn new(ranked: &[u32], relevant: &[u32], n: usize, activity: usize) -> Self {
        let gain = |rank: usize| 1.0 / (rank as f64 + 2.0).log2();
        let mut hits = 0.0;
        let mut gains = 0.0;
        let mut precisions = 0.0;
        let mut reciprocal_rank: f64 = 0.0;
        for (rank, _) in ranked.iter().enumerate().filter(|(_, item)| relevant.binary_search(item).is_ok()) {
            hits += 1.0;
            gains += gain(rank);
            precisions += hits / (rank + 1) as f64;
            reciprocal_rank = reciprocal_rank.max(1.0 / (rank + 1) as f64);
        }
        let possible = relevant.len().min(n);
        Self {
            user: 0,
            is_unknown: false,
            activity,
            normalized_precision: hits / possible as f64,
            precision: hits / n as f64,
            recall: hits / relevant.len() as f64,
            ndcg: gains / (0..possible).map(gain).sum::<f64>(),
            average_precision: precisions / relevant.len() as f64,
            reciprocal_rank,
        }
    }

    pub fn of_user(self, user: usize, is_unknown: bool) -> Self {
        Self { user, is_unknown, ..self }
    }

    fn hit(&self) -> f64 {
        f64::from(self.reciprocal_rank > 0.0)
    }
}

/// For the same rankings by two models, the difference in each figure and the ends of its 95% interval, which are
/// None for one user. A user's rankings must lie together: they are not independent, so its standard error is that of
/// a sample of users.
pub fn ranking_differences(ours: &[UserScores], theirs: &[UserScores]) -> Vec<(String, Option<f64>)> {
    type Figure = fn(&UserScores) -> f64;
    const FIGURES: [(&str, Figure); 7] = [
        ("normalized_precision", |scores| scores.normalized_precision),
        ("precision", |scores| scores.precision),
        ("recall", |scores| scores.recall),
        ("ndcg", |scores| scores.ndcg),
        ("map", |scores| scores.average_precision),
        ("hit_rate", UserScores::hit),
        ("mrr", |scores| scores.reciprocal_rank),
    ];
    let both = Vec::from_iter(ours.iter().zip(theirs));
    let by_user = Vec::from_iter(both.chunk_by(|a, b| a.0.user == b.0.user));
    let [rankings, users] = [both.len(), by_user.len()].map(|count| count as f64);
    let with_interval = |(name, figure): (&str, Figure)| {
        let sum = |some: &[(&UserScores, &UserScores)]| {
            some.iter().map(|(a, b)| figure(a) - figure(b)).sum::<f64>()
        };
        let mean = sum(&both) / rankings;
        let squares: f64 = by_user.iter().map(|own| (sum(own) - mean * own.len() as f64).powi(2)).sum();
        let margin =
            (users > 1.0).then(|| STANDARD_ERRORS * (squares * users / (users - 1.0)).sqrt() / rankings);
        [
            ("", Some(mean)),
            ("_low", margin.map(|margin| mean - margin)),
            ("_high", margin.map(|margin| mean + margin)),
        ]
        .map(|(end, value)| (format!("{name}_difference{end}"), value))
    };
    FIGURES.into_iter().filter(|_| !both.is_empty()).flat_map(with_interval).collect()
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
    pub hit_rate: f64,
    pub mrr: f64,
    /// The share of the items that were ever recommended.
    pub coverage: f64,
    pub n: usize,
    pub users: usize,
    /// Those of them who were not in training.
    pub unknown_users: usize,
    pub rankings: usize,
    pub by_activity: Vec<ActivityGroup>,
}

fn mean(users: &[UserScores], figure: impl Fn(&UserScores) -> f64) -> f64 {
    users.iter().map(figure).sum::<f64>() / users.len() as f64
}

fn distinct_users<'a>(rankings: impl IntoIterator<Item = &'a UserScores>) -> usize {
    HashSet::<usize>::from_iter(rankings.into_iter().map(|ranking| ranking.user)).len()
}

impl RankingSummary {
    /// The means over one or more rankings.
    pub fn new(mut users: Vec<UserScores>, n: usize, coverage: f64) -> Self {
        users.sort_by_key(|user| user.activity);
        let edge = |group: usize| users[(users.len() * group).div_ceil(ACTIVITY_GROUPS) - 1].activity;
        let edges: Vec<usize> = (1..ACTIVITY_GROUPS).map(edge).collect();
        let group_of = |user: &UserScores| edges.partition_point(|&edge| edge < user.activity);
        let by_activity = users.chunk_by(|a, b| group_of(a) == group_of(b)).map(|group| ActivityGroup {
            from: group[0].activity,
            to: group[group.len() - 1].activity,
            users: distinct_users(group),
            normalized_precision: mean(group, |user| user.normalized_precision),
            recall: mean(group, |user| user.recall),
        });
        Self {
            normalized_precision: mean(&users, |user| user.normalized_precision),
            precision: mean(&users, |user| user.precision),
            recall: mean(&users, |user| user.recall),
            ndcg: mean(&users, |user| user.ndcg),
            map: mean(&users, |user| user.average_precision),
            hit_rate: mean(&users, UserScores::hit),
            mrr: mean(&users, |user| user.reciprocal_rank),
            coverage,
            n,
            users: distinct_users(&users),
            unknown_users: distinct_users(users.iter().filter(|user| user.is_unknown)),
            rankings: users.len(),
            by_activity: by_activity.collect(),
        }
    }
}
