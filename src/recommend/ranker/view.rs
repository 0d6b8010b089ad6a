//! What the members make of one user: their scores of any item, and the candidates that they propose.

use std::borrow::Cow;

use super::content::Content;
use super::members::{ByMember, Member, Members};
use super::trends::OWN_HALF_LIVES;
use crate::error::Result;
use crate::linalg::Matrix;
use crate::math::{add_scaled, dot};
use crate::rank::{DotProducts, Filter, Scores, Shortlist, Sums};
use crate::recommend::Histories;
use crate::recommend::timeline::{Event, decayed};
use crate::runtime::Job;
use crate::simd::*;

const PROPOSALS: usize = 60;
const FEWER_PROPOSALS: usize = 25;
const ALS_PROPOSALS: usize = 20;
const CANDIDATES: usize = 100;
const OWN_CANDIDATES: usize = 60;
/// A member's scores are scaled by the mean of so many of its best.
const LEVEL_ITEMS: usize = 20;
/// What is left of an event for each later one of its user, to `Member::Latest`.
const LATEST_FADING: f32 = 0.7;
const LATEST_EVENTS: usize = 16;

/// The working memory of one user at a time.
pub struct Scratch {
    neighbors: Sums,
    recent: Sums,
    latest: Sums,
    walk: Sums,
    /// The users that the walk reached.
    pub reached: Sums,
    peers: Sums,
    profile: Sums,
    pub spectral: Vec<Line>,
}

/// Users to rank for: those of the fit, or new ones.
pub struct Queries<'a> {
    pub members: &'a Members,
    pub histories: Histories<'a>,
    are_known: bool,
    als: DotProducts<'a>,
    als_items: &'a Matrix,
}

#[derive(Clone, Copy)]
pub struct Candidate {
    pub item: u32,
    /// Each member's score, over its level for this user.
    pub scaled: ByMember,
    pub mixed: f32,
    /// For an item of the user's own, its place in the history.
    pub own: Option<usize>,
}

pub struct View<'a> {
    pub members: &'a Members,
    pub scratch: &'a Scratch,
    /// The position of a user of the fit.
    pub user: Option<u32>,
    pub history: &'a [u32],
    pub values: &'a [f32],
    /// With times, the events of each item of the history.
    pub events: Vec<&'a [Event]>,
    /// How much is left of each item of the history.
    pub freshness: Vec<f32>,
    pub als: &'a [Line],
    als_items: &'a Matrix,
    pub levels: ByMember,
    /// Items that the user has not had, best first.
    pub candidates: Vec<Candidate>,
}

pub fn weighted(scaled: &ByMember, weights: &ByMember) -> f32 {
    scaled.iter().zip(weights).map(|(score, weight)| score * weight).sum()
}

fn mean_of_best(mut scores: Vec<f32>) -> f32 {
    if scores.len() > LEVEL_ITEMS {
        scores.select_nth_unstable_by(LEVEL_ITEMS, |a, b| b.total_cmp(a));
        scores.truncate(LEVEL_ITEMS);
    }
    scores.iter().sum::<f32>() / scores.len().max(1) as f32
}

impl Scratch {
    fn new(members: &Members) -> Self {
        let items = |member| Sums::new(if members.has(member) { members.data.items.count() } else { 0 });
        Self {
            neighbors: items(Member::Neighbors),
            recent: items(Member::Recent),
            latest: items(Member::Latest),
            walk: items(Member::Walk),
            reached: Sums::new(members.data.users.count()),
            peers: items(Member::Peers),
            profile: Sums::new(members.content.as_ref().map_or(0, |content| content.tokens.columns)),
            spectral: vec![Line::default(); members.learned.spectral.stride()],
        }
    }

    fn set_latest(&mut self, members: &Members, events: &[&[Event]]) {
        let mut latest = Vec::from_iter(events.iter().map(|events| events[events.len() - 1]));
        latest.sort_by(|a, b| b.time.total_cmp(&a.time));
        self.latest.clear();
        let mut later = 0;
        for together in latest.chunk_by(|a, b| a.time == b.time) {
            for event in together {
                self.latest.add_row(
                    &members.learned.neighbors.weights,
                    event.item,
                    LATEST_FADING.powi(later as i32),
                );
            }
            later += together.len();
            if later >= LATEST_EVENTS {
                break;
            }
        }
    }

    /// Sums the sparse members' scores, and returns the items that those of content propose.
    fn set_out(&mut self, members: &Members, history: &[u32], freshness: &[f32]) -> ContentProposals {
        let is_new = |item: u32| history.binary_search(&item).is_err();
        let learned = &members.learned;
        let mut proposals = ContentProposals::default();
        if let Some(content) = &members.content {
            self.profile.set_to_rows(&content.tokens, history, freshness);
            let mut best = |lists| {
                Content::look_up(&self.profile, lists, &mut self.walk);
                self.walk.best(FEWER_PROPOSALS, |_, score| score, is_new)
            };
            proposals = ContentProposals { known: best(&content.known_items), new: best(&content.new_items) };
        }
        self.neighbors.set_to_rows(&learned.neighbors.weights, history, &vec![1.0; history.len()]);
        learned.recent.iter().for_each(|recent| self.recent.set_to_rows(&recent.weights, history, freshness));
        members.walk.set_out(history, freshness, &mut self.reached, &mut self.walk);
        self.spectral.fill(Line::default());
        vectorised!(simd => for (&item, &weight) in history.iter().zip(freshness) {
            add_scaled(simd, &mut self.spectral, weight, learned.spectral.row(item as usize));
        });
        proposals
    }
}

#[derive(Default)]
struct ContentProposals {
    known: Vec<u32>,
    /// Those with no events.
    new: Vec<u32>,
}

impl View<'_> {
    fn raw_scores(&self, item: u32) -> ByMember {
        let Self { members, scratch, .. } = self;
        let row = item as usize;
        let mut scores = ByMember::default();
        vectorised!(simd => for member in members.present() {
            scores[member as usize] = match member {
                Member::Neighbors => scratch.neighbors.get(item),
                Member::Recent => scratch.recent.get(item),
                Member::Latest => scratch.latest.get(item),
                Member::Walk => scratch.walk.get(item),
                Member::Spectral => members.users_by_item[row] as f32 * dot(simd, &scratch.spectral, members.learned.spectral.row(row)),
                Member::Als => dot(simd, self.als, self.als_items.row(row)),
                Member::Popular => members.popularity[row],
                Member::Content => members.content.as_ref().map_or(0.0, |content| content.score(&scratch.profile, item)),
                Member::Peers => scratch.peers.get(item),
            };
        });
        scores
    }

    fn scaled(&self, item: u32, raw: ByMember, weights: &ByMember) -> Candidate {
        const FURTHEST: f32 = 1e6;
        let over_level = |place: usize| match self.levels[place] {
            level if level > 1e-30 => (raw[place] / level).clamp(-FURTHEST, FURTHEST),
            _ => 0.0,
        };
        let scaled = std::array::from_fn(over_level);
        Candidate { item, mixed: weighted(&scaled, weights), scaled, own: None }
    }

    pub fn scaled_scores(&self, item: u32) -> ByMember {
        self.scaled(item, self.raw_scores(item), &ByMember::default()).scaled
    }

    /// Keeps the best of the proposals, and all that have no events.
    fn choose(&mut self, mut proposed: Vec<u32>, content: ContentProposals) {
        let is_new = |item: u32| self.history.binary_search(&item).is_err();
        let Scratch { neighbors, recent, latest, walk, peers, .. } = self.scratch;
        for sums in [neighbors, recent, walk, peers] {
            proposed.extend(sums.best(PROPOSALS, |_, score| score, is_new));
        }
        proposed.extend(latest.best(FEWER_PROPOSALS, |_, score| score, is_new));
        let popular = if self.members.trends.is_some() || self.history.is_empty() {
            PROPOSALS
        } else {
            FEWER_PROPOSALS
        };
        proposed.extend(self.members.most_popular.iter().filter(|&&item| is_new(item)).take(popular));
        proposed.extend(content.known.iter().chain(&content.new));
        proposed.sort_unstable();
        proposed.dedup();

        let spectral = &self.members.learned.spectral;
        let raw_scores = |(place, &item): (usize, &u32)| {
            let coming = *proposed.get(place + 8).unwrap_or(&0) as usize;
            spectral.prefetch_row(coming);
            self.als_items.prefetch_row(coming);
            self.raw_scores(item)
        };
        let raw = Vec::from_iter(proposed.iter().enumerate().map(raw_scores));
        for member in self.members.present() {
            self.levels[member as usize] =
                mean_of_best(raw.iter().map(|scores| scores[member as usize]).collect());
        }
        let weights = self.members.weights();
        let mut candidates =
            Vec::from_iter(proposed.into_iter().zip(raw).map(|(item, raw)| self.scaled(item, raw, &weights)));
        candidates.sort_unstable_by(|a, b| b.mixed.total_cmp(&a.mixed).then(a.item.cmp(&b.item)));
        let kept = (0..)
            .zip(candidates)
            .filter(|(place, candidate)| *place < CANDIDATES || content.new.contains(&candidate.item));
        self.candidates = kept.map(|(_, candidate)| candidate).collect();
    }

    /// Whether no other user links the history to a new item.
    pub fn is_isolated(&self) -> bool {
        let mut linked = self.scratch.neighbors.touched().iter().chain(self.scratch.walk.touched());
        linked.all(|item| self.history.binary_search(item).is_ok())
    }

    /// How often the user has had an item of the history: of late, if there are times.
    pub fn habit(&self, place: usize) -> f32 {
        let slowest = OWN_HALF_LIVES[OWN_HALF_LIVES.len() - 1];
        self.members
            .trends
            .as_ref()
            .map_or(self.values[place], |trends| trends.count(self.events[place], slowest))
    }

    /// The items of the history that are most likely to come again.
    pub fn own_candidates(&self) -> Vec<Candidate> {
        const SHARE_OF_MEMBERS: f32 = 0.3;
        let weights = self.members.weights();
        let scored = |(place, &item): (usize, &u32)| {
            let candidate =
                Candidate { own: Some(place), ..self.scaled(item, self.raw_scores(item), &weights) };
            (self.habit(place) + SHARE_OF_MEMBERS * candidate.mixed, candidate)
        };
        let mut own = Vec::from_iter(self.history.iter().enumerate().map(scored));
        own.sort_by(|a, b| b.0.total_cmp(&a.0));
        own.into_iter().take(OWN_CANDIDATES).map(|(_, candidate)| candidate).collect()
    }
}

impl<'a> Queries<'a> {
    /// For these new users, or else for those of the fit.
    pub fn new(members: &'a Members, histories: Option<Histories<'a>>, job: &Job) -> Result<Self> {
        let factors = members.learned.als().factors()?;
        let users = match histories {
            Some(histories) => Cow::Owned(members.learned.als().fold_in(histories, job)?),
            None => Cow::Borrowed(&factors.users),
        };
        Ok(Self {
            members,
            histories: histories.unwrap_or(members.data.histories()),
            are_known: histories.is_none(),
            als: factors.against(users, None)?,
            als_items: &factors.items,
        })
    }

    /// The events of each item of a history, and how much is left of each against the user's latest.
    pub fn freshness(&self, query: usize) -> (Vec<&'a [Event]>, Vec<f32>) {
        let Some((timeline, trends)) = self.histories.timeline.zip(self.members.trends.as_ref()) else {
            return (Vec::new(), vec![1.0; self.histories.pairs.span(query).len()]);
        };
        let events = Vec::from_iter(timeline.by_pair(query));
        let lasts = events.iter().map(|events| events[events.len() - 1].time.min(trends.now));
        let latest = lasts.clone().fold(f64::NEG_INFINITY, f64::max);
        let freshness =
            lasts.map(|time| decayed(time, latest, trends.pace.half_life).max(1e-9) as f32).collect();
        (events, freshness)
    }

    fn view<'b>(&'b self, query: u32, from_als: Shortlist, scratch: &'b mut Scratch) -> View<'b> {
        let members = self.members;
        let history = self.histories.pairs.row(query as usize);
        let (events, freshness) = self.freshness(query as usize);
        let user = self.are_known.then_some(query);
        let content = scratch.set_out(members, history, &freshness);
        scratch.set_latest(members, &events);
        members.peers.iter().for_each(|peers| peers.set_out(user, &mut scratch.peers));
        let mut view = View {
            members,
            scratch,
            user,
            history,
            values: self.histories.pairs.values_of(query as usize),
            events,
            freshness,
            als: self.als.factors_of(query),
            als_items: self.als_items,
            levels: ByMember::default(),
            candidates: Vec::new(),
        };
        let from_als = from_als.into_unordered().filter(|&(_, score)| score > 0.0);
        view.choose(from_als.map(|(item, _)| item).collect(), content);
        view
    }

    /// Calls `work` with each query's place and its view.
    pub fn each_view(&self, queries: &[u32], job: &Job, mut work: impl FnMut(usize, &View)) -> Result<()> {
        let unseen =
            |&query: &u32| Filter { seen: self.histories.pairs.row(query as usize), ..Filter::default() };
        let mut from_als =
            Vec::from_iter(queries.iter().map(|query| Shortlist::new(ALS_PROPOSALS, unseen(query))));
        self.als.offer(queries, &mut from_als, job)?;
        self.members.scratch.lend(
            || Scratch::new(self.members),
            |scratch| {
                for (place, (&query, from_als)) in queries.iter().zip(from_als).enumerate() {
                    job.check()?;
                    work(place, &self.view(query, from_als, scratch));
                }
                Ok(())
            },
        )
    }
}
