//! The cheap models that propose items.

use std::sync::Arc;

use super::content::{Content, Peers};
use super::spectral;
use super::trends::{Pace, Trends};
use super::view::Scratch;
use super::walk::Walk;
use crate::archive::{Archive, Parts};
use crate::data::Pairs;
use crate::error::Result;
use crate::linalg::Matrix;
use crate::recommend::counts::Scaling;
use crate::recommend::factors::Side;
use crate::recommend::neighbors::{Links, NEIGHBORS};
use crate::recommend::scorer::Previous;
use crate::recommend::{Counts, FactorModel, Interactions, ItemScorer, Settings, als};
use crate::runtime::{Job, Spare};
use crate::settings::Arguments;

const POPULAR_PROPOSALS: usize = 200;

/// Their order is that of the trees' features, and so part of the saved format.
#[derive(Clone, Copy, PartialEq)]
pub enum Member {
    Neighbors,
    /// Neighbors, learned from and applied to events that fade.
    Recent,
    /// Neighbors, applied to the user's last few events.
    Latest,
    Walk,
    Spectral,
    Als,
    Popular,
    Content,
    Peers,
}

/// A number for each member.
pub type ByMember = [f32; Member::ALL.len()];

impl Member {
    pub const ALL: [Self; 9] = [
        Self::Neighbors,
        Self::Recent,
        Self::Latest,
        Self::Walk,
        Self::Spectral,
        Self::Als,
        Self::Popular,
        Self::Content,
        Self::Peers,
    ];

    /// Its weight in the sum that picks the candidates.
    fn weight(self, is_timed: bool) -> f32 {
        match (self, is_timed) {
            (Self::Als | Self::Recent, _) | (Self::Popular, true) => 1.0,
            (Self::Neighbors | Self::Walk | Self::Spectral, false) => 1.0,
            (Self::Neighbors | Self::Content | Self::Peers, _) => 0.5,
            (Self::Walk | Self::Spectral | Self::Latest, _) => 0.25,
            (Self::Popular, false) => 0.05,
        }
    }
}

/// What the members of a fit share with those of its examples.
#[derive(Clone, Copy)]
pub struct Setup {
    pub pace: Option<Pace>,
    /// The value that stands for one event.
    pub unit: f32,
    pub seed: u64,
}

/// The members that take long to fit, and so are saved.
pub struct Learned {
    pub neighbors: Links,
    pub recent: Option<Links>,
    pub spectral: Matrix,
    als: Box<dyn ItemScorer>,
}

pub struct Members {
    pub data: Arc<Interactions>,
    pub learned: Learned,
    pub walk: Walk,
    pub trends: Option<Trends>,
    pub content: Option<Content>,
    pub peers: Option<Peers>,
    pub users_by_item: Vec<u32>,
    /// The score of `Member::Popular`, and its best items.
    pub popularity: Vec<f32>,
    pub most_popular: Vec<u32>,
    /// The length of each item's factors in ALS, and of its spectral row.
    pub als_lengths: Vec<f32>,
    pub spectral_lengths: Vec<f32>,
    pub scratch: Spare<Scratch>,
}

fn als_settings(seed: u64) -> Result<Settings> {
    als::settings(&Arguments::default().with("seed", seed).with("iterations", 10).with("factors", 64))
}

fn recent_pairs(data: &Interactions, pace: Option<Pace>) -> Pairs {
    let each_once = Scaling::new(Counts::Binary, 1.0);
    each_once.fading(data.histories(), pace.map(|pace| pace.half_life)).apply(data.histories())
}

fn als_scaling(data: &Interactions, Setup { pace, unit, .. }: Setup) -> Scaling {
    Scaling::NONE
        .with_counts(Counts::Log, unit)
        .fading(data.histories(), pace.map(|pace| pace.half_life / 2.0))
}

fn lengths(matrix: &Matrix) -> Vec<f32> {
    (0..matrix.rows())
        .map(|row| matrix.values(row).iter().map(|value| value * value).sum::<f32>().sqrt())
        .collect()
}

impl Members {
    /// `previous` holds the members of an earlier fit, from whose ALS this one starts.
    pub fn fit(data: Arc<Interactions>, setup: Setup, previous: Option<Previous>, job: &Job) -> Result<Self> {
        let Setup { pace, seed, .. } = setup;
        let quiet = &job.silent();
        let neighbors = Links::learn(&recent_pairs(&data, None), NEIGHBORS, job)?;
        let recent = pace.map(|_| Links::learn(&recent_pairs(&data, pace), NEIGHBORS, job)).transpose()?;
        let spectral = spectral::learn(&data.pairs, data.keys(Side::Items)?, seed, job)?;
        let als = als_settings(seed)?.recipe.learn(&data, als_scaling(&data, setup), previous, quiet)?;
        job.advance(1);
        Self::new(data, Learned { neighbors, recent, spectral, als }, pace, job)
    }

    fn new(data: Arc<Interactions>, learned: Learned, pace: Option<Pace>, job: &Job) -> Result<Self> {
        let recent = recent_pairs(&data, pace);
        let users_by_item = data.pairs.column_sizes();
        let trends = data
            .timeline
            .as_ref()
            .zip(pace)
            .map(|(timeline, pace)| Trends::new(timeline, &users_by_item, data.users.count(), pace));
        let popularity = match &trends {
            Some(trends) => Vec::from_iter(trends.items.iter().map(|trend| trend.sales[1])),
            None => Vec::from_iter(users_by_item.iter().map(|&users| users as f32)),
        };
        let mut most_popular = Vec::from_iter(0..popularity.len() as u32);
        most_popular.sort_by(|&a, &b| popularity[b as usize].total_cmp(&popularity[a as usize]));
        most_popular.truncate(POPULAR_PROPOSALS);
        Ok(Self {
            walk: Walk::new(&recent, job)?,
            content: data
                .item_traits
                .as_ref()
                .map(|traits| Content::new(traits, &users_by_item, job))
                .transpose()?,
            peers: data.user_traits.as_ref().map(|traits| Peers::new(traits, &recent, job)).transpose()?,
            als_lengths: lengths(&learned.als().factors()?.items),
            spectral_lengths: lengths(&learned.spectral),
            scratch: Spare::default(),
            data,
            learned,
            trends,
            users_by_item,
            popularity,
            most_popular,
        })
    }

    pub fn has(&self, member: Member) -> bool {
        match member {
            Member::Recent | Member::Latest => self.trends.is_some(),
            Member::Content => self.content.is_some(),
            Member::Peers => self.peers.is_some(),
            _ => true,
        }
    }

    pub fn present(&self) -> impl Iterator<Item = Member> {
        Member::ALL.into_iter().filter(|&member| self.has(member))
    }

    pub fn weights(&self) -> ByMember {
        Member::ALL.map(|member| if self.has(member) { member.weight(self.trends.is_some()) } else { 0.0 })
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        let Learned { neighbors, recent, spectral, als } = &self.learned;
        neighbors.save(parts, "links");
        recent.iter().for_each(|recent| recent.save(parts, "recent_links"));
        parts.put("spectral.factors", vec![spectral.factors as u32]);
        spectral.save(parts, "spectral");
        als.save(parts);
        parts.put_json("als", &als.record());
    }

    pub fn load(data: Arc<Interactions>, setup: Setup, archive: &Archive, job: &Job) -> Result<Self> {
        let pace = setup.pace;
        let items = data.items.count();
        let [factors] = archive.take_array("spectral.factors", |factors: u32| factors > 0)?;
        let learned = Learned {
            neighbors: Links::load(archive, "links", items)?,
            recent: pace.map(|_| Links::load(archive, "recent_links", items)).transpose()?,
            spectral: Matrix::load(archive, "spectral", items, factors as usize)?,
            als: als_settings(0)?.recipe.load(
                &data,
                als_scaling(&data, setup),
                archive.take_json("als")?,
                archive,
                job,
            )?,
        };
        Self::new(data, learned, pace, job)
    }
}

impl Learned {
    pub fn als(&self) -> &dyn FactorModel {
        self.als.as_factor_model().expect("ALS has factors")
    }

    pub fn als_scorer(&self) -> &dyn ItemScorer {
        &*self.als
    }
}
