//! The smoothest part of the graph of users and items: its top singular vectors, by subspace iteration. It is the
//! ideal low-pass filter of GF-CF: Shen et al., "How Powerful is Graph Convolution for Recommendation?" (2021).

use crate::archive::Archive;
use crate::cluster::{REQUEST, request};
use crate::linalg::{Matrix, length};
use crate::math::add_scaled;
use crate::recommend::factors::noise;
use crate::recommend::log::{Interactions, Stage, StageInputs, StageKind, summand};
use crate::recommend::ranker::member::*;
use crate::recommend::ranker::subspace::{multiply, orthonormalise};
use crate::simd::*;

/// More would see finer clusters. The fit's time grows with their square.
const MOST_FACTORS: usize = 256;
/// Each factor needs about so many users, and items, to be more than noise.
const ROWS_A_FACTOR: usize = 30;
/// Each is two passes over the pairs. Only the space that the vectors span matters, so it need not converge.
const ITERATIONS: usize = 5;

#[derive(Clone)]
struct SpectralMember {
    log: Arc<MemberLog>,
    /// A row for each item.
    basis: Arc<Matrix>,
    item_lengths: Arc<[f32]>,
    /// The sum of the rows of the query's items.
    user: Vec<Line>,
}

pub fn build(inputs: MemberInputs) -> Result<Option<NamedMember>> {
    let log = inputs.log.clone();
    // `vectors` does its job for the next event.
    if log.is_next() || log.spares_factors {
        return Ok(None);
    }
    let basis = Arc::new(match inputs.source {
        MemberSource::Load(archive) => {
            let [factors] = archive.take_array("spectral.factors", |factors: u32| factors > 0)?;
            Matrix::load(archive, "spectral", log.items(), factors as usize)?
        }
        _ => {
            let mut graph = UserItemGraph::new(&log.data.pairs, &log.item_users, inputs.job)?;
            top_vectors(&log.data, &log.item_users, log.seed, |items| graph.smooth(items, inputs.job))?
        }
    });
    let weight = if log.times.is_some() { 0.25 } else { 1.0 };
    let user = vec![Line::default(); basis.stride()];
    let item_lengths = basis.row_lengths().into();
    inputs.member(MemberKind::Latent, weight, SpectralMember { log, basis, item_lengths, user })
}

impl Member for SpectralMember {
    /// It only scores what the others propose, since a scan of so many factors would be slow.
    fn propose(&mut self, query: &Query) -> Vec<u32> {
        let recency = query.recency(self.log.half_life());
        self.user.fill(Line::default());
        vectorised!(simd => for (&item, &weight) in query.items.iter().zip(&recency) {
            add_scaled(simd, &mut self.user, weight, self.basis.row(item as usize));
        });
        Vec::new()
    }

    fn scores(&self, items: &[u32]) -> Vec<f32> {
        let dots = self.basis.dots(&self.user, items);
        items.iter().zip(dots).map(|(&item, dot)| self.log.item_users[item as usize] as f32 * dot).collect()
    }

    fn add_features(&self, _: &Query, scores: MemberScores, features: &mut FeatureMatrix) {
        let user_length = length(&self.user);
        let cosine = |(&item, score): (&u32, &f32)| {
            let lengths = user_length * self.item_lengths[item as usize];
            score / (self.log.item_users[item as usize] as f32 * lengths)
        };
        features.add_values("cosine", features.items.iter().zip(scores.raw).map(cosine));
    }

    fn fit_on_cluster(&mut self, log: &ShardedLog, sample: &MemberLog, job: &Job) -> Result<()> {
        let smooth = |items: &mut Matrix| {
            let mut request = request(&items.factors);
            items.save(&mut request, "items");
            let product = log.sum_of_replies(&request, items.factors, job)?;
            drop(request);
            *items = product;
            Ok(())
        };
        let fit = || {
            log.start(StageKind::Graph, &(), job)?;
            top_vectors(log.ids, &log.item_users, sample.seed, smooth)
        };
        self.basis = log.cluster.retrying(fit)?.into();
        Ok(())
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        parts.put("spectral.factors", vec![self.basis.factors as u32]);
        self.basis.save(parts, "spectral");
    }
}

/// The pairs of some users, each over the roots of its user's and its item's numbers of pairs.
pub struct UserItemGraph {
    by_user: Pairs,
    by_item: Pairs,
    /// Working memory.
    users: Option<Matrix>,
}

fn inverse_roots(sizes: &[u32]) -> Vec<f32> {
    sizes.iter().map(|&size| (size.max(1) as f32).sqrt().recip()).collect()
}

impl UserItemGraph {
    fn new(pairs: &Pairs, item_users: &[u32], job: &Job) -> Result<Self> {
        let user_scales = inverse_roots(&pairs.row_sizes());
        let item_scales = inverse_roots(item_users);
        let by_user =
            pairs.filter_map(|pair| Some(user_scales[pair.row as usize] * item_scales[pair.column as usize]));
        Ok(Self { by_item: by_user.transposed(job)?, by_user, users: None })
    }

    /// Takes the items' rows to the users, and back.
    fn smooth(&mut self, items: &mut Matrix, job: &Job) -> Result<()> {
        let users =
            self.users.take().map_or_else(|| Matrix::zeros(self.by_user.rows(), items.factors), Ok)?;
        let users = self.users.insert(users);
        multiply(&self.by_user, items, users, job)?;
        multiply(&self.by_item, users, items, job)
    }
}

impl Stage for UserItemGraph {
    fn start(inputs: StageInputs, job: &Job) -> Result<Self> {
        Self::new(&inputs.data.pairs, &inputs.item_users()?, job)
    }

    fn answer(&mut self, request: &Archive, job: &Job) -> Result<Vec<u8>> {
        let mut items = Matrix::load(request, "items", self.by_user.columns, request.take_json(REQUEST)?)?;
        self.smooth(&mut items, job)?;
        summand(&items).to_bytes()
    }
}

/// The graph's top right singular vectors, each item's row over the root of its number of users.
fn top_vectors(
    ids: &Interactions,
    item_users: &[u32],
    seed: u64,
    mut smooth: impl FnMut(&mut Matrix) -> Result<()>,
) -> Result<Matrix> {
    let factors = (ids.users.count().min(ids.items.count()) / ROWS_A_FACTOR).clamp(1, MOST_FACTORS);
    let mut items = noise(ids.items.keys()?, factors, -1.0..1.0, seed)?;
    for _ in 0..ITERATIONS {
        smooth(&mut items)?;
        orthonormalise(&mut items);
    }
    for (item, scale) in inverse_roots(item_users).into_iter().enumerate() {
        items.values_mut(item).iter_mut().for_each(|value| *value *= scale);
    }
    Ok(items)
}
