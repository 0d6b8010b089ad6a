//! Which items are alike, by the company that they keep in sequences: the top singular vectors of two tables of
//! `transitions`. They link items that no sequence has together.

use std::array::from_fn;
use std::borrow::Cow;
use std::collections::VecDeque;

use super::transitions::{BOTH, TransitionsMember, WINDOW, table_on_cluster};
use crate::linalg::{Matrix, length};
use crate::math::add_scaled;
use crate::rank::{Catalogue, Filter, Shortlist, dot_products};
use crate::recommend::factors::noise;
use crate::recommend::log::Aims;
use crate::recommend::ranker::links::{FAR, LAST, NEAR, PREVIOUS, READINGS, ReadItem, read};
use crate::recommend::ranker::member::*;
use crate::recommend::ranker::subspace::{multiply, orthonormalise};
use crate::simd::*;

const TABLES: [(&str, usize); 2] = [("near", BOTH), ("window", WINDOW)];
/// The place among them of the one that scores and proposes.
const WIDE: usize = 1;
/// More would see finer clusters. The fit's time grows with their square.
const MOST_FACTORS: usize = 128;
/// Each is two products with a table. With fewer, the vectors are noisier.
const ITERATIONS: usize = 3;
/// Each factor needs about so many items to be more than noise.
const ITEMS_A_FACTOR: usize = 30;
/// Beyond so many items, a scan of them all would take longer than the rest of a query.
const MOST_SCANNED: usize = 200_000;

/// A query's vector under each reading.
type Readings = [Vec<Line>; READINGS.len()];

#[derive(Clone)]
struct ItemVectors {
    /// For each table, a row for each item, of length 1 or 0.
    sets: [Matrix; TABLES.len()],
    /// Grows slowly with an item's users. The score is the square of this times a cosine.
    sizes: Vec<f32>,
    /// The wide vectors times their sizes.
    catalogue: Option<Catalogue>,
}

#[derive(Clone)]
struct VectorsMember {
    items: Arc<ItemVectors>,
    aims: Aims,
    /// The proposals of each query of the batch that is still to come.
    pending: VecDeque<Vec<u32>>,
    query: [Readings; TABLES.len()],
}

pub fn build(inputs: MemberInputs) -> Result<Option<NamedMember>> {
    let log = inputs.log;
    let Some((_, sequences)) = log.order().filter(|(plan, _)| plan.is_next) else { return Ok(None) };
    let Some(transitions) = find_member::<TransitionsMember>(inputs.earlier) else { return Ok(None) };
    let [near, wide] = TABLES.map(|(name, table)| match inputs.source {
        MemberSource::Load(archive) => {
            let [factors] = archive.take_array("vectors.factors", |factors: u32| factors > 0)?;
            Matrix::load(archive, &format!("vectors.{name}"), log.items(), factors as usize)
        }
        _ => fit(&transitions.links.table(table), log, inputs.job),
    });
    let sets = [near?, wide?];
    let sizes = Vec::from_iter(log.item_users.iter().map(|&users| (1.0 + users as f32).ln_1p().sqrt()));
    let scanned = || {
        let sized = Matrix::build(log.items(), sets[WIDE].factors, |item, values| {
            values
                .iter_mut()
                .zip(sets[WIDE].values(item))
                .for_each(|(out, value)| *out = sizes[item] * value);
        })?;
        Catalogue::new(&sized, None)
    };
    let catalogue = (log.items() <= MOST_SCANNED).then(scanned).transpose()?;
    let query = from_fn(|set| readings(&sets[set], &[]));
    let items = Arc::new(ItemVectors { sets, sizes, catalogue });
    let member =
        VectorsMember { items, aims: sequences.layout.aims.clone(), pending: VecDeque::new(), query };
    inputs.member(MemberKind::Latent, 2.0, member)
}

/// By subspace iteration; the table is nearly symmetric. Only the space that the vectors span matters to a cosine.
fn fit(table: &Pairs, log: &MemberLog, job: &Job) -> Result<Matrix> {
    let factors = (table.rows() / ITEMS_A_FACTOR).clamp(1, MOST_FACTORS);
    let mut vectors = noise(log.data.items.keys()?, factors, -1.0..1.0, log.seed)?;
    let mut between = Matrix::zeros(table.rows(), factors)?;
    for round in 0..=ITERATIONS {
        if round > 0 {
            orthonormalise(&mut vectors);
        }
        multiply(table, &vectors, &mut between, job)?;
        multiply(table, &between, &mut vectors, job)?;
    }
    for item in 0..vectors.rows() {
        let scale = length(vectors.row(item)).recip();
        vectors
            .values_mut(item)
            .iter_mut()
            .for_each(|value| *value *= if scale.is_finite() { scale } else { 0.0 });
    }
    Ok(vectors)
}

fn readings(vectors: &Matrix, query: &[ReadItem]) -> Readings {
    let mut sums: Readings = from_fn(|_| vec![Line::default(); vectors.stride()]);
    vectorised!(simd => for read in query {
        for (sum, weight) in sums.iter_mut().zip(read.weights).filter(|&(_, weight)| weight > 0.0) {
            add_scaled(simd, sum, weight, vectors.row(read.item as usize));
        }
    });
    sums
}

/// The vector that scores.
fn blended(readings: &Readings) -> impl Iterator<Item = f32> {
    floats(&readings[NEAR]).iter().zip(floats(&readings[FAR])).map(|(near, far)| near.midpoint(*far))
}

impl Member for VectorsMember {
    /// One scan of the items serves the whole batch.
    fn start_batch(&mut self, queries: &[Query], job: &Job) -> Result<()> {
        let Some(catalogue) = &self.items.catalogue else { return Ok(()) };
        let wide = &self.items.sets[WIDE];
        let mut vectors = Matrix::zeros(queries.len(), wide.factors)?;
        for (row, query) in queries.iter().enumerate() {
            let readings = readings(wide, &read(query.steps, &self.aims));
            vectors.values_mut(row).iter_mut().zip(blended(&readings)).for_each(|(out, value)| *out = value);
        }
        let unseen = queries.iter().map(|query| Filter { seen: query.items, ..Filter::default() });
        let mut best = Vec::from_iter(unseen.map(|filter| Shortlist::new(FEW_PROPOSALS, filter)));
        let rows = Vec::from_iter(0..queries.len() as u32);
        (dot_products(Cow::Owned(vectors), Cow::Borrowed(catalogue))?.offer)(&rows, &mut best, job)?;
        let proposals = |best: Shortlist| {
            best.into_unordered().filter(|&(_, score)| score > 0.0).map(|(item, _)| item).collect()
        };
        self.pending = best.into_iter().map(proposals).collect();
        Ok(())
    }

    fn propose(&mut self, query: &Query) -> Vec<u32> {
        let items = read(query.steps, &self.aims);
        self.query = from_fn(|set| readings(&self.items.sets[set], &items));
        self.pending.pop_front().unwrap_or_default()
    }

    fn scores(&self, items: &[u32]) -> Vec<f32> {
        let mut query = self.query[WIDE][NEAR].clone();
        floats_mut(&mut query)
            .iter_mut()
            .zip(blended(&self.query[WIDE]))
            .for_each(|(out, value)| *out = value);
        let score = |(&item, dot): (&u32, f32)| (self.items.sizes[item as usize] * dot.max(0.0)).powi(2);
        items.iter().zip(self.items.sets[WIDE].dots(&query, items)).map(score).collect()
    }

    fn add_features(&self, _: &Query, _: MemberScores, features: &mut FeatureMatrix) {
        for (((name, _), vectors), readings) in TABLES.iter().zip(&self.items.sets).zip(&self.query) {
            for (way, reading) in READINGS.iter().zip(readings) {
                features.add_values(
                    format_args!("{name}.{way}"),
                    vectors.dots(reading, features.items).into_iter(),
                );
            }
        }
        // Whether the last item goes on with what came before it.
        let wide = &self.query[WIDE];
        for reading in [PREVIOUS, FAR] {
            let terms = floats(&wide[LAST]).iter().zip(floats(&wide[reading])).map(|(a, b)| a * b);
            features.add_constant(format_args!("last_like.{}", READINGS[reading]), terms.sum());
        }
    }

    fn fit_on_cluster(&mut self, log: &ShardedLog, sample: &MemberLog, job: &Job) -> Result<()> {
        let half_life = sample.plan.as_ref().and_then(|plan| plan.half_life);
        for (vectors, (_, table)) in Arc::make_mut(&mut self.items).sets.iter_mut().zip(TABLES) {
            *vectors =
                fit(&log.cluster.retrying(|| table_on_cluster(log, table, half_life, job))?, sample, job)?;
        }
        Ok(())
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        parts.put("vectors.factors", vec![self.items.sets[WIDE].factors as u32]);
        for ((name, _), vectors) in TABLES.iter().zip(&self.items.sets) {
            vectors.save(parts, &format!("vectors.{name}"));
        }
    }
}
