//! What any recommender answers: rankings of items for users and for histories.

use std::borrow::Cow;

use super::counts::Scaling;
use super::rules::{Capping, Resolved, Rule};
use super::timeline::Timeline;
use super::{Counts, Histories, Interactions, Recommender, Request};
use crate::data::{Column, Pairs, Shape, UNSEEN};
use crate::error::{Result, counted, ensure};
use crate::linalg::Matrix;
use crate::rank::{Catalogue, DotProducts, Filter, Ranked, Ranking, Scores, top_n};
use crate::runtime::Job;

/// A factor model's best scores are below this only where a user's factors have shrunk to nothing.
const NOISE: f32 = 1e-9;

pub struct Predictions {
    pub scores: Vec<f32>,
    /// The rows whose user or item is unknown, and whose score is 0.
    pub unknown: usize,
}

/// A request, with its rules resolved.
struct Asked<'a> {
    queries: &'a [u32],
    seen: Option<&'a Pairs>,
    allowed: Option<Resolved>,
    denied: Option<Resolved>,
    cap: Option<Capping<'a>>,
    n: usize,
}

impl Asked<'_> {
    fn filter(&self, place: usize) -> Filter<'_> {
        let query = self.queries[place];
        Filter {
            seen: self
                .seen
                .filter(|seen| (query as usize) < seen.rows())
                .map_or(&[], |seen| seen.row(query as usize)),
            allowed: self.allowed.as_ref().map(|allowed| allowed.at(place)),
            denied: self.denied.as_ref().map_or(&[], |denied| denied.at(place)),
        }
    }

    fn top(&self, scores: &dyn Scores, places: &[usize], n: usize, job: &Job) -> Result<Ranked> {
        // The most popular items are one row of scores for everyone.
        let row = |&place: &usize| if scores.queries() == 1 { 0 } else { self.queries[place] };
        top_n(scores, &Vec::from_iter(places.iter().map(row)), n, |at| self.filter(places[at]), job)
    }

    /// The rankings for some places of the request. Under a cap, those that come up short look ever further.
    fn rank(&self, scores: &dyn Scores, places: &[usize], job: &Job) -> Result<Ranked> {
        const ITEMS_AT_ONCE: usize = 1 << 22;
        let Some(cap) = &self.cap else { return self.top(scores, places, self.n, job) };
        let mut lists = vec![Vec::new(); self.queries.len()];
        let mut waiting = places.to_vec();
        let mut depth = self.n;
        while !waiting.is_empty() {
            depth = depth.saturating_mul(8);
            for places in
                std::mem::take(&mut waiting).chunks(ITEMS_AT_ONCE.div_ceil(depth.min(scores.items())))
            {
                for (ranking, &place) in self.top(scores, places, depth, job)?.rankings().zip(places) {
                    lists[place] = cap.apply(ranking, self.n);
                    waiting.extend(
                        (lists[place].len() < self.n && ranking.items.len() == depth).then_some(place),
                    );
                }
            }
        }
        let mut ranked = Ranked::default();
        places.iter().for_each(|&place| ranked.push(lists[place].iter().copied()));
        Ok(ranked)
    }
}

impl Recommender {
    /// The scores of one query, who is unknown.
    fn most_popular(&self) -> Result<DotProducts<'_>> {
        let users = || {
            let each_once = Scaling::new(Counts::Binary, 1.0);
            each_once
                .fading(self.data.histories(), self.half_life())
                .apply(self.data.histories())
                .column_sums()
        };
        let catalogue = self.popular.get(|| {
            Catalogue::new(&Matrix::of_column(&self.scorer.for_anyone().unwrap_or_else(users))?, None)
        })?;
        DotProducts::new(Cow::Owned(Matrix::filled(1, 1, 1.0)?), Cow::Borrowed(catalogue))
    }

    /// Ranks for some of the queries of `scores`, which have had the pairs `seen`. A query that is
    /// [`UNSEEN`] gets the most popular items, and so does one whose scores tell nothing.
    pub(super) fn rank<'a>(
        &self,
        scores: impl FnOnce(Option<&[u32]>) -> Result<Box<dyn Scores + 'a>>,
        queries: &[u32],
        seen: &Pairs,
        request: &Request,
        job: &Job,
    ) -> Result<Ranked> {
        let resolve = |rule: &Rule| rule.resolve(&self.data.items, request.owners.as_ref(), job);
        let asked = Asked {
            queries,
            seen: (!request.include_seen).then_some(seen),
            allowed: request.allow.as_ref().map(resolve).transpose()?,
            denied: request.deny.as_ref().map(resolve).transpose()?,
            cap: request
                .at_most
                .as_ref()
                .map(|cap| cap.resolve(self.data.item_traits.as_ref()))
                .transpose()?,
            n: request.n,
        };
        let wanted = (0..queries.len()).filter(|&place| asked.filter(place).allowed != Some(&[]));
        let (unknown, known): (Vec<usize>, Vec<usize>) = wanted.partition(|&place| queries[place] == UNSEEN);
        let ranked =
            asked.rank(&*scores(asked.allowed.as_ref().and_then(Resolved::for_all))?, &known, job)?;
        // Under a narrow rule, every allowed item may truly be a poor fit.
        let has_noise = self.scorer.as_factor_model().is_some() && asked.allowed.is_none();
        let is_blank = |ranking: &Ranking| {
            let is_zero = |score: &f32| score.abs() <= if has_noise { NOISE } else { 0.0 };
            !ranking.scores.is_empty() && ranking.scores.iter().all(is_zero)
        };
        let blank = known.iter().zip(ranked.rankings()).filter(|(_, ranking)| is_blank(ranking));
        let blank = Vec::from_iter(blank.map(|(&place, _)| place));
        if known.len() == queries.len() && blank.is_empty() {
            return Ok(ranked);
        }
        if !unknown.is_empty() {
            job.warn(format!("{} unknown user(s) got the most popular items", counted(unknown.len())));
        }
        let popular = asked.rank(&self.most_popular()?, &unknown, &job.silent())?;
        let mut padding = asked.rank(&self.most_popular()?, &blank, &job.silent())?;
        padding.scores.fill(0.0);
        let mut rankings = vec![None; queries.len()];
        for (places, ranked) in [(&known, &ranked), (&unknown, &popular), (&blank, &padding)] {
            places
                .iter()
                .zip(ranked.rankings())
                .for_each(|(&place, ranking)| rankings[place] = Some(ranking));
        }
        let mut all = Ranked::default();
        rankings
            .into_iter()
            .for_each(|ranking| all.push(ranking.into_iter().flat_map(|ranking| ranking.scored_items())));
        Ok(all)
    }

    /// The best items for users, given by their positions in `data.users`.
    pub fn recommend(&self, users: &[u32], request: &Request, job: &Job) -> Result<Ranked> {
        self.rank(
            |allowed| self.scorer.scores(None, allowed, &job.silent()),
            users,
            &self.data.pairs,
            request,
            job,
        )
    }

    /// The best items for each user of `history`; or, if it is `of_one` user, for that one even if it is empty.
    pub fn recommend_for(
        &self,
        history: &Interactions,
        of_one: bool,
        request: &Request,
        job: &Job,
    ) -> Result<Ranked> {
        let shape =
            Shape { rows: history.users.count().max(of_one.into()), columns: self.data.items.count() };
        let items = self.data.items.find(&history.items.column(), job)?;
        let users = Vec::from_iter(0..history.users.count() as u32);
        let mut pairs = history.moved(&users, &items, shape, job)?;
        // An event with no value is as much as an ordinary one of the fit.
        let unit = if history.has_values { 1.0 } else { self.scaling.unit };
        pairs.values.iter_mut().for_each(|value| *value *= unit);
        let timeline = match (&self.data.timeline, &history.timeline) {
            (Some(own), Some(given)) => {
                own.check_same_clock(given)?;
                let events = given.moved(&users, &items).map(|each| each.times(unit));
                Some(Timeline::collect(shape.rows, events, own.clock).ending_by(own.end))
            }
            // Events with no time are of the present.
            (Some(own), None) => Some(Timeline::at(&pairs, f64::MAX, own.clock)),
            (None, _) => None,
        };
        let histories = Histories { pairs: &pairs, timeline: timeline.as_ref() };
        let query = |(user, size): (u32, u32)| if size == 0 { UNSEEN } else { user };
        let queries = Vec::from_iter((0..).zip(pairs.row_sizes()).map(query));
        self.rank(
            |allowed| self.scorer.scores(Some(histories), allowed, &job.silent()),
            &queries,
            &pairs,
            request,
            job,
        )
    }

    /// The `n` items that weigh most in each factor.
    pub fn top_by_factor(&self, n: usize, job: &Job) -> Result<Ranked> {
        let factors = self.factor_model()?.factors()?;
        let count = factors.items.factors;
        let each_alone = Matrix::build(count, count, |factor, values| values[factor] = 1.0)?;
        let scores = factors.against(Cow::Owned(each_alone), None)?;
        top_n(&scores, &Vec::from_iter(0..count as u32), n, |_| Filter::default(), job)
    }

    /// The score of each row's user and item.
    pub fn predict(&self, users: &Column, items: &Column, job: &Job) -> Result<Predictions> {
        ensure!(users.rows() == items.rows(), "expected an item for each user");
        let users = self.data.users.find(users, job)?;
        let items = self.data.items.find(items, job)?;
        let unknown =
            users.iter().zip(&items).filter(|&(&user, &item)| user == UNSEEN || item == UNSEEN).count();
        Ok(Predictions { scores: self.scorer.pair_scores(&users, &items, job)?, unknown })
    }
}
