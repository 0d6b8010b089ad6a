//! A recommender of any kind. It never changes: learning more events builds the next one.
//!
//! A few events stay *fresh* if the scorer can follow them, and the next model then shares all that was fitted.

use serde::Deserialize;

use super::algorithm::*;
use super::blend::{BlendMember, blend};
use super::log::{
    Appended, EventColumns, Forgetting, Interactions, InteractionsBuilder, Renumbering, SmallBatch,
};
use crate::archive::sound;
use crate::settings::{Description, EnsembleSettings};

pub struct Recommender {
    /// Those of the table that it was fitted on.
    pub columns: EventColumns,
    pub data: Arc<Interactions>,
    pub scaling: Scaling,
    pub scorer: DynScorer,
    composition: Composition,
    /// The pairs of the last fit that had no warm start.
    first_pairs: usize,
    /// With one user, who stands for all that are unknown.
    pub(super) popular: Cached<Factors>,
    pub(super) users_by_item: Cached<Pairs>,
}

#[derive(Clone)]
pub(super) enum Composition {
    Single(RecommenderSettings),
    Blend { settings: EnsembleSettings, members: Vec<Arc<Recommender>> },
}

/// The part of a single recommender that is saved as JSON.
#[derive(Deserialize, Serialize)]
pub struct RecommenderRecord {
    columns: EventColumns,
    rows: usize,
    counts: CountTransform,
    unit: f32,
    half_life: Option<f64>,
    /// The time from which events decay, if they have times.
    end: Option<f64>,
    first_pairs: usize,
    scorer: Value,
}

impl Recommender {
    pub(super) fn new(of: Composition, columns: EventColumns, train: ScaledLog, scorer: DynScorer) -> Self {
        let ScaledLog { data, scaling } = train;
        let first_pairs = data.pairs.count();
        let (popular, users_by_item) = Default::default();
        Self { columns, data, scaling, scorer, composition: of, first_pairs, popular, users_by_item }
    }

    pub fn fit(
        settings: RecommenderSettings,
        columns: EventColumns,
        data: Arc<Interactions>,
        job: &Job,
    ) -> Result<Self> {
        data.check_trainable()?;
        let train = settings.scaled(data, columns.value.is_some())?;
        let scorer = settings.algorithm.fit(&train, None, job)?;
        Ok(Self::new(Composition::Single(settings), columns, train, scorer))
    }

    /// The blend of models that were fitted on the same users and items.
    pub fn blend(settings: &EnsembleSettings, members: Vec<Arc<Self>>) -> Result<Self> {
        // Fresh events give users and items other positions than the other members have.
        let settled = |member: Arc<Self>| match member.data.has_fresh_events() {
            true => member.settled(&Interactions::empty(), &Job::default()).map(Arc::new),
            false => Ok(member),
        };
        let members = members.into_iter().map(settled).collect::<Result<Vec<_>>>()?;
        let part = |(member, share): (&Arc<Self>, f64)| BlendMember {
            scorer: member.scorer.clone(),
            data: member.data.clone(),
            share,
        };
        let scorer = blend(members.iter().zip(settings.shares(members.len())?).map(part).collect())?;
        // It takes the log of the member that knows most of the events, so that it asks for all that too.
        let lacks = |member: &&Arc<Self>| {
            let Interactions { sequences, timeline, .. } = &*member.data;
            (!member.data.has_kinds(), sequences.is_none(), timeline.is_none(), member.columns.time.is_none())
        };
        let first = members.iter().min_by_key(lacks).expect("shares need members").clone();
        let train = ScaledLog { data: first.data.clone(), scaling: first.scaling };
        let composition = Composition::Blend { settings: settings.clone(), members };
        Ok(Self::new(composition, first.columns.clone(), train, scorer))
    }

    /// What gathers events for [`Self::extended`]. It keeps their order if the model has a use for that.
    pub fn builder(&self) -> InteractionsBuilder {
        match self.data.sequences.is_some() || self.scorer.reach().is_some() {
            true => InteractionsBuilder::in_order(self.data.layout().aims),
            false => InteractionsBuilder::default(),
        }
    }

    /// The model after more events. Small batches give the same one however the events are cut into them.
    pub fn extended(&self, new: &Interactions, job: &Job) -> Result<Self> {
        let batch = self.scorer.reach().map(|_| SmallBatch::of(new, &self.data)).transpose()?;
        let Some(mut batch) = batch.flatten() else { return self.settled(new, job) };
        let mut model = self.taking_from(&mut batch, job)?;
        while !batch.is_done() {
            model = model.taking_from(&mut batch, job)?;
        }
        Ok(model)
    }

    /// The model after as many events of `batch` as may be fresh. If no more may be, they are settled.
    fn taking_from(&self, batch: &mut SmallBatch, job: &Job) -> Result<Self> {
        let reach = self.scorer.reach().unwrap_or_default();
        let next = self.following(batch.append_to(&self.data, reach, job)?)?;
        if next.data.is_full() { next.settled(&Interactions::empty(), job) } else { Ok(next) }
    }

    fn following(&self, appended: Appended) -> Result<Self> {
        let scorer = self.scorer.following(&appended)?;
        let train = ScaledLog { data: Arc::new(appended.log), scaling: self.scaling };
        let next = Self::new(self.composition.clone(), self.columns.clone(), train, scorer);
        Ok(Self { first_pairs: self.first_pairs, ..next })
    }

    /// The model of all its events and the `new` ones, from a few iterations that start at this one unless the log has
    /// outgrown it.
    fn settled(&self, new: &Interactions, job: &Job) -> Result<Self> {
        let (all, positions) = self.data.plus(new, job)?;
        if new.users.features.is_some() || new.items.features.is_some() {
            all.check_trainable()?;
        }
        self.refitted(&Arc::new(all), Some(&positions), job)
    }

    /// The model of what is left of the log, whose sums and factors keep nothing of the rest.
    /// None if the log has nothing to forget.
    pub fn forgetting(&self, forgetting: Forgetting, job: &Job) -> Result<Option<Self>> {
        let rest = self.data.without(forgetting, job)?;
        rest.map(|rest| self.refitted(&Arc::new(rest), None, job)).transpose()
    }

    /// Given the `positions` of its users and items in `data`, it may start from its own state. Without them,
    /// `data` is what is left of its log.
    fn refitted(&self, data: &Arc<Interactions>, positions: Option<&Renumbering>, job: &Job) -> Result<Self> {
        let settings = match &self.composition {
            Composition::Single(settings) => settings,
            Composition::Blend { settings, members } => {
                let refit = |member: &Arc<Self>| member.refitted(data, positions, job).map(Arc::new);
                return Self::blend(settings, members.iter().map(refit).collect::<Result<_>>()?);
            }
        };
        let train = settings.scaled(data.clone(), self.columns.value.is_some())?;
        // A few iterations do not leave the optimum of a much smaller log. Doubling keeps the cost of all
        // the fresh starts near that of the last.
        let is_warm = train.scaling.is_like(self.scaling) && data.pairs.count() / 2 < self.first_pairs;
        let warm =
            positions.filter(|_| is_warm).map(|positions| WarmStart { scorer: &*self.scorer, positions });
        let scorer = match positions {
            Some(_) => settings.algorithm.fit(&train, warm, job)?,
            None => settings.algorithm.fit_to_rest(&train, &*self.scorer, job)?,
        };
        let next = Self::new(Composition::Single(settings.clone()), self.columns.clone(), train, scorer);
        Ok(if warm.is_some() { Self { first_pairs: self.first_pairs, ..next } } else { next })
    }

    pub fn description(&self) -> &Description {
        match &self.composition {
            Composition::Single(settings) => &settings.description,
            Composition::Blend { settings, .. } => &settings.description,
        }
    }

    /// Whether it, or a model that it is a blend of, ranks for the very next event.
    pub fn ranks_next(&self) -> bool {
        self.scorer.ranks_next() || self.members().iter().any(|member| member.ranks_next())
    }

    /// The models that it is a blend of, if it is one.
    pub fn members(&self) -> &[Arc<Self>] {
        if let Composition::Blend { members, .. } = &self.composition { members } else { &[] }
    }

    /// A blend saves nothing of its own.
    pub fn save<'a>(&'a self, parts: &mut Parts<'a>) -> Result<Option<RecommenderRecord>> {
        let Composition::Single(_) = self.composition else { return Ok(None) };
        self.data.save_with_fresh(parts)?;
        self.scorer.save(parts);
        Ok(Some(RecommenderRecord {
            columns: self.columns.clone(),
            rows: self.data.rows,
            counts: self.scaling.counts,
            unit: self.scaling.unit,
            half_life: self.scaling.half_life(),
            end: self.data.timeline.as_ref().map(|timeline| timeline.end),
            first_pairs: self.first_pairs,
            scorer: self.scorer.record(),
        }))
    }

    pub fn load(
        settings: RecommenderSettings,
        record: RecommenderRecord,
        archive: &Archive,
        job: &Job,
    ) -> Result<Self> {
        let RecommenderRecord { columns, rows, counts, unit, half_life, end, first_pairs, scorer } = record;
        let mut data = Interactions::load(archive, rows)?;
        sound("pairs", data.pairs.count() > 0 && rows < 1 << 62)?;
        sound("unit", Pairs::is_count(unit))?;
        sound("half_life", half_life.is_none_or(|half_life| half_life > 0.0))?;
        if let Some(timeline) = data.timeline.as_mut().map(Arc::make_mut) {
            timeline.end = end.unwrap_or(f64::NAN);
            sound("end", timeline.events().iter().any(|event| event.time == timeline.end))?;
        }
        let scaling = Scaling { counts, unit, ..settings.algorithm.scaling(&data.pairs, false) };
        let scaling = scaling.decaying(data.queries(), settings.fixed_half_life(&data)?.or(half_life));
        let train = ScaledLog { data: Arc::new(data), scaling };
        let scorer = settings.algorithm.load(&train, scorer, archive, job)?;
        let settled =
            Self { first_pairs, ..Self::new(Composition::Single(settings), columns, train, scorer) };
        match settled.data.load_fresh(archive, settled.scorer.reach(), job)? {
            Some(appended) => settled.following(appended),
            None => Ok(settled),
        }
    }
}
