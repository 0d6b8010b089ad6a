//! The features that the trees see of one user's candidates. Their order is part of the saved format.

use std::collections::HashMap;

use super::members::Member;
use super::trends::{OWN_HALF_LIVES, SALES_HALF_LIVES, Trends, is_repeated, share_of_repeats};
use super::view::{Candidate, View};
use crate::data::Key;
use crate::recommend::timeline::Event;
use crate::recommend::traits::{Reading, Traits};
use crate::simd::*;

/// Further columns of a table of features reach the trees only through the members.
const MOST_TRAITS: usize = 16;

pub struct Sheet<'a> {
    candidates: &'a [Candidate],
    /// For each feature in turn, `tiles` lines.
    pub columns: Vec<Line>,
    pub tiles: usize,
    pub width: usize,
}

impl<'a> Sheet<'a> {
    pub fn new(view: &View, candidates: &'a [Candidate]) -> Self {
        let tiles = candidates.len().div_ceil(LANES);
        let mut sheet = Self { candidates, columns: Vec::with_capacity(64 * tiles), tiles, width: 0 };
        sheet.add_members(view);
        sheet.add_popularity(view);
        let data = &view.members.data;
        view.members.trends.iter().for_each(|trends| sheet.add_times(view, trends));
        data.item_traits.iter().for_each(|traits| sheet.add_item_traits(view, traits));
        if let Some(traits) = &data.user_traits {
            for amounts in traits.table.amounts.iter().take(MOST_TRAITS) {
                sheet.add_for_all(view.user.map_or(f32::NAN, |user| traits.amount(amounts, user)));
            }
        }
        sheet
    }

    pub fn row(&self, place: usize) -> impl Iterator<Item = f32> {
        floats(&self.columns)[place..].iter().step_by(self.tiles * LANES).copied()
    }

    fn add(&mut self, feature: impl Fn(&Candidate) -> f32) {
        for candidates in self.candidates.chunks(LANES) {
            let mut line = Line::default();
            line.0.iter_mut().zip(candidates).for_each(|(value, candidate)| *value = feature(candidate));
            self.columns.push(line);
        }
        self.width += 1;
    }

    fn add_for_all(&mut self, value: f32) {
        self.add(|_| value);
    }

    /// A score, and how many of the user's new candidates have a higher one.
    fn add_with_rank(&mut self, view: &View, score: impl Fn(&Candidate) -> f32) {
        self.add(&score);
        let others = Vec::from_iter(view.candidates.iter().map(score));
        vectorised!(simd => for _ in 0..self.tiles {
            let scores = self.columns[self.columns.len() - self.tiles].load(simd);
            let mut ranks = f32x16::splat(simd, 0.0);
            for &other in &others {
                ranks = scores.simd_lt(other).select(ranks + 1.0, ranks);
            }
            let mut line = Line::default();
            line.store(ranks);
            self.columns.push(line);
        });
        self.width += 1;
    }

    fn add_members(&mut self, view: &View) {
        let members = view.members;
        let raw = |candidate: &Candidate, member: Member| {
            candidate.scaled[member as usize] * view.levels[member as usize]
        };
        self.candidates.iter().for_each(|candidate| members.walk.prefetch(candidate.item));
        self.add_with_rank(view, |candidate| candidate.mixed);
        for member in members.present() {
            self.add_with_rank(view, |candidate| candidate.scaled[member as usize]);
            if member != Member::Popular {
                self.add(|candidate| raw(candidate, member));
            }
        }
        let walk_level = view.levels[Member::Walk as usize];
        self.add(|candidate| members.walk.full_score(&view.scratch.reached, candidate.item) / walk_level);

        // Cosines tell a close fit from a popular item.
        let length = |lines: &[Line]| floats(lines).iter().map(|value| value * value).sum::<f32>().sqrt();
        let als_length = length(view.als);
        self.add(|candidate| {
            raw(candidate, Member::Als) / (als_length * members.als_lengths[candidate.item as usize])
        });
        let spectral_length = length(&view.scratch.spectral);
        self.add(|candidate| {
            let item = candidate.item as usize;
            let lengths = spectral_length * members.spectral_lengths[item];
            raw(candidate, Member::Spectral) / (members.users_by_item[item] as f32 * lengths)
        });
    }

    /// Sizes are over their means, which differ between the examples and the whole log.
    fn add_popularity(&mut self, view: &View) {
        let pairs = &view.members.data.pairs;
        let users = |item: u32| view.members.users_by_item[item as usize] as f32;
        let mean_users = pairs.count() as f32 / pairs.columns as f32;
        let history = view.history.len() as f32;
        let taste = view.history.iter().map(|&item| users(item).ln_1p()).sum::<f32>() / history;
        self.add_for_all(history * pairs.rows() as f32 / pairs.count() as f32);
        self.add(|candidate| users(candidate.item) / mean_users);
        self.add(|candidate| users(candidate.item).ln_1p() - taste);
    }

    /// A feature of the user's own events of each candidate, which is missing for a new one.
    fn add_own(&mut self, view: &View, feature: impl Fn(&[Event]) -> f32) {
        self.add(|candidate| candidate.own.map_or(f32::NAN, |place| feature(view.events[place])));
    }

    fn add_times(&mut self, view: &View, trends: &Trends) {
        let trend = |candidate: &Candidate| &trends.items[candidate.item as usize];
        for place in 0..SALES_HALF_LIVES.len() {
            self.add(|candidate| trend(candidate).sales[place]);
        }
        self.add(|candidate| trend(candidate).rise);
        self.add(|candidate| trend(candidate).repeats);
        // Old items age with the log, which says nothing of them.
        self.add(|candidate| trend(candidate).age.clamp(0.0, 3.0));
        self.add(|candidate| trend(candidate).idle);

        let last_age = |events: &[Event]| trends.age(&events[events.len() - 1]);
        for half_life in OWN_HALF_LIVES {
            self.add_own(view, |events| trends.count(events, half_life));
            self.add_for_all(view.events.iter().map(|events| trends.count(events, half_life)).sum());
        }
        let strongest = (0..view.history.len()).map(|place| view.habit(place)).fold(0.0, f32::max);
        self.add(|candidate| candidate.own.map_or(f32::NAN, |place| view.habit(place) / strongest));
        self.add_own(view, |events| events.len() as f32);
        self.add_own(view, |events| events.iter().map(|event| event.value).sum());
        self.add_own(view, last_age);
        let mut visits = Vec::from_iter(
            view.events.iter().flat_map(|events| events.iter().map(|event| trends.age(event))),
        );
        visits.sort_unstable_by(f32::total_cmp);
        visits.dedup();
        let visits_since = |age: f32| visits.partition_point(|&visit| visit < age) as f32;
        self.add_own(view, |events| visits_since(last_age(events)));
        self.add_own(view, |events| events.len() as f32 / (visits_since(trends.age(&events[0])) + 2.0));
        self.add_for_all(visits.first().copied().unwrap_or(f32::NAN));
        let repeated = view.events.iter().filter(|events| is_repeated(events)).count();
        self.add_for_all(share_of_repeats(repeated, view.history.len()));
    }

    fn add_item_traits(&mut self, view: &View, traits: &Traits) {
        let history = || view.history.iter().copied().zip(view.freshness.iter().copied());
        let total: f32 = view.freshness.iter().sum();
        for labels in
            traits.table.labels.iter().filter(|labels| labels.reading == Reading::Values).take(MOST_TRAITS)
        {
            let mut shares: HashMap<Key, f32> = HashMap::new();
            for (item, weight) in history() {
                traits
                    .keys(labels, item)
                    .iter()
                    .for_each(|&key| *shares.entry(key).or_default() += weight / total);
            }
            let share = |key| shares.get(key).copied().unwrap_or(0.0);
            self.add(|candidate| {
                traits.keys(labels, candidate.item).iter().map(share).fold(f32::NAN, f32::max)
            });
        }
        for amounts in traits.table.amounts.iter().take(MOST_TRAITS) {
            let mut own = Vec::from_iter(
                history().map(|(item, _)| traits.amount(amounts, item)).filter(|amount| !amount.is_nan()),
            );
            own.sort_unstable_by(f32::total_cmp);
            let usual = own.get(own.len() / 2).copied().unwrap_or(f32::NAN);
            self.add(|candidate| traits.amount(amounts, candidate.item));
            self.add(|candidate| traits.amount(amounts, candidate.item) - usual);
        }
    }
}
