//! Several cheap models propose items, and trees choose among them.
//!
//! `members` fits the models, and `view` asks them about one user. `examples` hides events to make the
//! trees' examples, whose features are in `sheet`. `judging` fits the trees, and `scoring` applies them.

mod content;
mod examples;
mod judging;
mod members;
mod scoring;
mod sheet;
mod spectral;
mod trends;
mod view;
mod walk;

use std::sync::Arc;

use examples::{Examples, Gathering};
use judging::{Judge, LEAST_HITS, judge};
use members::{ByMember, Members};
use scoring::{Rankings, Similarities};
use serde::{Deserialize, Serialize};
use sheet::Sheet;
use trends::Pace;
use view::Queries;

use super::counts::Scaling;
use super::nearby::Reason;
use super::scorer::Previous;
use super::traits::Traits;
use super::{Counts, Histories, Interactions, ItemScorer, Recipe, Record, Settings};
use crate::archive::{Archive, Parts, sound};
use crate::data::Pairs;
use crate::error::Result;
use crate::rank::{Scores, Sums};
use crate::runtime::Job;
use crate::settings::Arguments;
use crate::trees::Forest;

/// In horizons, unless the settings give one.
const HALF_LIFE: f64 = 4.0;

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
    pace: Option<Pace>,
    /// Whether the trees have learned which of a user's own items come again.
    knows_repeats: bool,
    /// The pairs that there were.
    pairs: usize,
}

/// A lesson without its trees, as it is saved.
#[derive(Deserialize, Serialize)]
struct SavedLesson {
    weights: Option<ByMember>,
    bias: f32,
    pace: Option<Pace>,
    knows_repeats: bool,
    pairs: usize,
}

struct Ranker {
    members: Members,
    lesson: Arc<Lesson>,
}

impl RankerRecipe {
    fn study(&self, data: &Arc<Interactions>, half_life: Option<f64>, job: &Job) -> Result<Ranker> {
        let cuts = data.timeline.as_ref().map_or_else(Vec::new, examples::cuts);
        let horizon = (cuts.len() > 1).then(|| (cuts[0] - cuts[cuts.len() - 1]) / (cuts.len() - 1) as f64);
        let pace =
            horizon.map(|horizon| Pace { horizon, half_life: half_life.unwrap_or(HALF_LIFE * horizon) });
        let gathering = Gathering { data, pace, seed: self.seed, job };
        let in_time =
            data.timeline.as_ref().map(|timeline| gathering.in_time(timeline, &cuts)).transpose()?;
        // Too few users may come back for the last horizons to teach anything.
        let in_time = in_time.filter(|examples: &Examples| examples.hits() >= LEAST_HITS);
        let is_in_time = in_time.is_some();
        let examples = in_time.map_or_else(|| gathering.at_random(), Ok)?;
        let members = Members::fit(data.clone(), pace, self.seed, None, job)?;
        let judge = judge(&examples, members.weights(), self.seed, job)?;
        let knows_repeats = is_in_time && matches!(judge, Judge::Trees { .. });
        Ok(Ranker {
            members,
            lesson: Arc::new(Lesson { judge, pace, knows_repeats, pairs: data.pairs.count() }),
        })
    }
}

impl Ranker {
    /// The trees serve until the log has grown by half, or the columns of its features change.
    fn suits(&self, data: &Interactions) -> bool {
        let layout = |traits: &Option<Traits>| traits.as_ref().map(|traits| traits.table.layout());
        let old = &self.members.data;
        let are_alike = layout(&old.user_traits) == layout(&data.user_traits)
            && layout(&old.item_traits) == layout(&data.item_traits);
        let has_pace = self.lesson.pace.is_some() == data.timeline.is_some();
        are_alike && has_pace && 2 * data.pairs.count() / 3 < self.lesson.pairs
    }
}

impl Recipe for RankerRecipe {
    fn scaling(&self, _: &Pairs) -> Scaling {
        Scaling::new(Counts::Log, 1.0)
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
            let members = Members::fit(data.clone(), old.lesson.pace, self.seed, Some(als), job)?;
            return Ok(Box::new(Ranker { members, lesson: old.lesson.clone() }));
        }
        Ok(Box::new(self.study(data, scaling.half_life(), job)?))
    }

    fn load(
        &self,
        data: &Arc<Interactions>,
        _: Scaling,
        _: Record,
        archive: &Archive,
        job: &Job,
    ) -> Result<Box<dyn ItemScorer>> {
        let SavedLesson { weights, bias, pace, knows_repeats, pairs } = archive.take_json("lesson")?;
        let is_sound = |pace: Pace| data.timeline.is_some() && pace.horizon > 0.0 && pace.half_life > 0.0;
        sound("lesson", pace.is_none_or(is_sound) && (pace.is_some() || !knows_repeats) && bias.is_finite())?;
        let members = Members::load(data.clone(), pace, archive, job)?;
        let mut width = 0;
        Queries::new(&members, None, job)?
            .each_view(&[0], job, |_, view| width = Sheet::new(view, &[]).width)?;
        let judge = match weights {
            Some(weights) => Judge::Weights(weights.map(|weight| weight.clamp(0.0, 1.0))),
            None => Judge::Trees { forest: Forest::load(archive, width)?, bias },
        };
        Ok(Box::new(Ranker { members, lesson: Arc::new(Lesson { judge, pace, knows_repeats, pairs }) }))
    }
}

impl ItemScorer for Ranker {
    fn scores<'a>(
        &'a self,
        histories: Option<Histories<'a>>,
        _: Option<&[u32]>,
        job: &Job,
    ) -> Result<Box<dyn Scores + 'a>> {
        let Lesson { judge, knows_repeats, .. } = &*self.lesson;
        Ok(Box::new(Rankings {
            queries: Queries::new(&self.members, histories, job)?,
            judge,
            knows_repeats: *knows_repeats,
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
        Some(self.members.popularity.clone())
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        let Lesson { ref judge, pace, knows_repeats, pairs } = *self.lesson;
        let mut saved = SavedLesson { weights: None, bias: 0.0, pace, knows_repeats, pairs };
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
