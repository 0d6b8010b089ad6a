//! Several cheap models propose items, and trees choose among them.
//!
//! `members` fits the models, and `view` asks them about one user. `examples` hides events to make the
//! trees' examples, whose features are in `sheet`. `judging` fits the trees, `odds` and `season` stand in
//! where there are too few examples, and `scoring` applies them all.

mod content;
mod examples;
mod judging;
mod members;
mod odds;
mod scoring;
mod season;
mod sheet;
mod spectral;
mod trends;
mod view;
mod walk;

use std::sync::Arc;

use examples::{Examples, Gathering};
use judging::{Judge, LEAST_HITS, judge};
use members::{ByMember, Members, Setup};
use odds::Odds;
use scoring::{Rankings, Similarities, chance_after};
use season::Season;
use serde::{Deserialize, Serialize};
use sheet::Sheet;
use trends::Pace;
use view::Queries;

use super::counts::Scaling;
use super::horizons::Horizons;
use super::nearby::Reason;
use super::scorer::Previous;
use super::traits::Traits;
use super::{Counts, Histories, Interactions, ItemScorer, Recipe, Record, Settings};
use crate::archive::{Archive, Parts, sound};
use crate::data::Pairs;
use crate::error::Result;
use crate::rank::{Scores, Sums};
use crate::runtime::Job;
use crate::settings::{Arguments, Auto};
use crate::trees::Forest;

#[derive(Serialize)]
struct RankerRecipe {
    seed: u64,
}

pub fn settings(arguments: &Arguments) -> Result<Settings> {
    Settings::read("Ranker", arguments, |given| Ok(RankerRecipe { seed: given.seed()? }))
}

/// What was learned from hiding events.
struct Lesson {
    judge: Judge,
    odds: Option<Odds>,
    pace: Option<Pace>,
    /// Only where the examples were not hidden by time.
    season: Option<Season>,
    /// Whether the trees have learned which of a user's own items come again.
    knows_repeats: bool,
    /// The pairs that there were.
    pairs: usize,
}

impl Lesson {
    /// One from a file of the second format does not, and keeps its own scores until it is updated.
    fn gives_chances(&self) -> bool {
        self.odds.is_some()
    }
}

/// A lesson without its trees, as it is saved.
#[derive(Deserialize, Serialize)]
struct SavedLesson {
    weights: Option<ByMember>,
    bias: f32,
    odds: Option<Odds>,
    pace: Option<Pace>,
    season: Option<Season>,
    knows_repeats: bool,
    pairs: usize,
}

struct Ranker {
    members: Members,
    lesson: Arc<Lesson>,
    /// What the season adds to each item's log-odds.
    shifts: Option<Vec<f32>>,
}

impl RankerRecipe {
    fn setup(&self, pace: Option<Pace>, scaling: Scaling) -> Setup {
        Setup { pace, unit: scaling.unit, seed: self.seed }
    }

    fn study(&self, data: &Arc<Interactions>, scaling: Scaling, job: &Job) -> Result<Ranker> {
        let times = data.timeline.as_ref().map(|timeline| (timeline, Horizons::of(timeline)));
        let horizon = times.as_ref().and_then(|(_, horizons)| horizons.length());
        let pace = horizon.zip(scaling.half_life()).map(|(horizon, half_life)| Pace { horizon, half_life });
        let setup = self.setup(pace, scaling);
        let gathering = Gathering { data, setup, job };
        let in_time = times.as_ref().map(|(timeline, horizons)| gathering.in_time(timeline, horizons));
        // Too few users may come back for the last horizons to teach anything.
        let in_time = in_time.transpose()?.filter(|examples: &Examples| examples.hits() >= LEAST_HITS);
        let is_in_time = in_time.is_some();
        let season = times.zip(horizon).filter(|_| !is_in_time).map(|((timeline, horizons), length)| {
            Season::learn(timeline, data.items.count(), &horizons, length, job)
        });
        let examples = in_time.map_or_else(|| gathering.at_random(), Ok)?;
        let members = Members::fit(data.clone(), setup, None, job)?;
        let judge = judge(&examples, members.weights(), self.seed, job)?;
        let lesson = Lesson {
            odds: Some(match &judge {
                Judge::Trees { .. } => Odds::TIE_BREAKING,
                Judge::Weights(weights) => Odds::fit(&examples, weights),
            }),
            knows_repeats: is_in_time && matches!(judge, Judge::Trees { .. }),
            judge,
            pace,
            season: season.transpose()?,
            pairs: data.pairs.count(),
        };
        Ok(Ranker::new(members, Arc::new(lesson)))
    }
}

impl Ranker {
    fn new(members: Members, lesson: Arc<Lesson>) -> Self {
        let data = &members.data;
        let times = data.timeline.as_ref().zip(lesson.pace);
        let shifts = lesson
            .season
            .zip(times)
            .map(|(season, (timeline, pace))| season.shifts(timeline, data.items.count(), pace.horizon));
        Self { members, lesson, shifts }
    }

    /// The lesson serves until the log has grown by half, its horizon has doubled or halved, or its features
    /// have new columns.
    fn suits(&self, data: &Interactions) -> bool {
        let layout = |traits: &Option<Traits>| traits.as_ref().map(|traits| traits.table.layout());
        let old = &self.members.data;
        let are_alike = layout(&old.user_traits) == layout(&data.user_traits)
            && layout(&old.item_traits) == layout(&data.item_traits);
        let horizon = data.timeline.as_ref().and_then(|timeline| Horizons::of(timeline).length());
        let keeps_pace = match (self.lesson.pace, horizon) {
            (Some(pace), Some(horizon)) => (0.5..=2.0).contains(&(horizon / pace.horizon)),
            (pace, horizon) => pace.is_none() && horizon.is_none(),
        };
        are_alike
            && keeps_pace
            && self.lesson.gives_chances()
            && 2 * data.pairs.count() / 3 < self.lesson.pairs
    }
}

impl Recipe for RankerRecipe {
    fn scaling(&self, pairs: &Pairs, _: bool) -> Scaling {
        Scaling::choose(Auto::Fixed(Counts::Log), 1.0, pairs)
    }

    fn learn(
        &self,
        data: &Arc<Interactions>,
        scaling: Scaling,
        previous: Option<Previous>,
        job: &Job,
    ) -> Result<Box<dyn ItemScorer>> {
        if let Some(previous) = previous
            && let old = previous.parameters::<Ranker>()?
            && old.suits(data)
        {
            let als = Previous { scorer: old.members.learned.als_scorer(), ..previous };
            let members = Members::fit(data.clone(), self.setup(old.lesson.pace, scaling), Some(als), job)?;
            return Ok(Box::new(Ranker::new(members, old.lesson.clone())));
        }
        Ok(Box::new(self.study(data, scaling, job)?))
    }

    fn load(
        &self,
        data: &Arc<Interactions>,
        scaling: Scaling,
        _: Record,
        archive: &Archive,
        job: &Job,
    ) -> Result<Box<dyn ItemScorer>> {
        let SavedLesson { weights, bias, odds, pace, season, knows_repeats, pairs } =
            archive.take_json("lesson")?;
        let is_sound = |pace: Pace| data.timeline.is_some() && pace.horizon > 0.0 && pace.half_life > 0.0;
        sound("lesson", pace.is_none_or(is_sound) && (pace.is_some() || !knows_repeats) && bias.is_finite())?;
        sound("lesson", odds.is_none_or(Odds::is_sound) && season.is_none_or(Season::is_sound))?;
        let members = Members::load(data.clone(), self.setup(pace, scaling), archive, job)?;
        let mut width = 0;
        Queries::new(&members, None, job)?
            .each_view(&[0], job, |_, view| width = Sheet::new(view, &[]).width)?;
        let judge = match weights {
            Some(weights) => Judge::Weights(weights.map(|weight| weight.clamp(0.0, 1.0))),
            None => Judge::Trees { forest: Forest::load(archive, width)?, bias },
        };
        Ok(Box::new(Ranker::new(
            members,
            Arc::new(Lesson { judge, odds, pace, season, knows_repeats, pairs }),
        )))
    }
}

impl ItemScorer for Ranker {
    fn scores<'a>(
        &'a self,
        histories: Option<Histories<'a>>,
        _: Option<&[u32]>,
        job: &Job,
    ) -> Result<Box<dyn Scores + 'a>> {
        Ok(Box::new(Rankings {
            queries: Queries::new(&self.members, histories, job)?,
            lesson: &self.lesson,
            shifts: self.shifts.as_deref(),
        }))
    }

    fn similarities(&self, job: &Job) -> Result<Box<dyn Scores + '_>> {
        Ok(Box::new(Similarities {
            members: &self.members,
            likeness: self.members.learned.neighbors.likeness(job)?,
        }))
    }

    /// Those of its `Neighbors`; where that has none, the items of the history that are described like this one.
    fn reasons(&self, user: u32, item: u32) -> Result<Vec<Reason>> {
        let members = &self.members;
        let history = members.data.pairs.row(user as usize);
        let linked = |&because: &u32| {
            Some(Reason { because, weight: members.learned.neighbors.weights.get(because, item)? })
        };
        let mut reasons = Vec::from_iter(history.iter().filter_map(linked));
        if let Some(content) = members.content.as_ref().filter(|_| reasons.is_empty()) {
            let mut profile = Sums::new(content.tokens.columns);
            profile.add_row(&content.tokens, item, 1.0);
            let alike =
                history.iter().map(|&because| Reason { because, weight: content.score(&profile, because) });
            reasons.extend(alike.filter(|reason| reason.weight > 0.0));
        }
        Ok(reasons)
    }

    fn for_anyone(&self) -> Option<Vec<f32>> {
        let Members { data, popularity, users_by_item, .. } = &self.members;
        if !self.lesson.gives_chances() {
            return Some(popularity.clone());
        }
        let demand = match &self.shifts {
            Some(shifts) => {
                users_by_item.iter().zip(shifts).map(|(&users, shift)| users as f32 * shift.exp()).collect()
            }
            None => popularity.clone(),
        };
        let pairs_a_user = data.pairs.count() as f64 / data.pairs.rows() as f64;
        let each = (pairs_a_user / demand.iter().map(|&demand| f64::from(demand)).sum::<f64>()) as f32;
        Some(demand.into_iter().map(|demand| chance_after(each * demand)).collect())
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        let Lesson { ref judge, odds, pace, season, knows_repeats, pairs } = *self.lesson;
        let mut saved = SavedLesson { weights: None, bias: 0.0, odds, pace, season, knows_repeats, pairs };
        match judge {
            Judge::Weights(weights) => saved.weights = Some(*weights),
            Judge::Trees { forest, bias } => {
                forest.save(parts);
                saved.bias = *bias;
            }
        }
        parts.put_json("lesson", &saved);
        self.members.save(parts);
    }
}
