//! Events, and the sparse matrix of pairs made from them.

use numpy::{IntoPyArray, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::convert::{Arrow, Numpy, from_state, settings, to_state};
use super::run::Run;
use crate::archive::Archive;
use crate::{data, recommend};

type Positions<'py> = PyReadonlyArray1<'py, u32>;

#[pyclass]
#[derive(Default)]
pub struct Events(data::Events);

#[pymethods]
impl Events {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn add<'py>(&mut self, py: Python<'py>, run: Run, table: Arrow) -> PyResult<[Numpy<'py, u32>; 2]> {
        Ok(run.go(py, |job| self.0.add(&table.0, job))?.map(|rows| rows.into_pyarray(py)))
    }

    fn anonymous(&self) -> usize {
        self.0.anonymous
    }

    fn active<'py>(&self, py: Python<'py>) -> [Numpy<'py, bool>; 2] {
        py.detach(|| self.0.active()).map(|flags| flags.into_pyarray(py))
    }

    /// Hands over the events, which leaves none here.
    fn drain(
        &mut self,
        py: Python,
        run: Run,
        users: Positions,
        items: Positions,
        shape: (usize, usize),
    ) -> PyResult<Pairs> {
        let (events, positions) = (std::mem::take(&mut self.0), [users.as_slice()?, items.as_slice()?]);
        run.go(py, |job| events.into_pairs(positions, shape, job).map(Pairs))
    }
}

#[pyclass(frozen)]
pub struct Pairs(pub data::Pairs);

#[pymethods]
impl Pairs {
    #[new]
    fn new(py: Python, state: &Bound<PyDict>, shape: (usize, usize)) -> PyResult<Self> {
        let mut archive = from_state(state)?;
        Ok(Self(py.detach(|| data::Pairs::load(&mut archive, shape))?))
    }

    #[staticmethod]
    fn merged(
        py: Python,
        run: Run,
        parts: Vec<(PyRef<Self>, Positions, Positions)>,
        shape: (usize, usize),
    ) -> PyResult<Self> {
        let parts =
            parts.iter().map(|(pairs, rows, columns)| Ok((&pairs.0, rows.as_slice()?, columns.as_slice()?)));
        let parts: Vec<_> = parts.collect::<PyResult<_>>()?;
        run.go(py, |job| data::Pairs::merged(&parts, shape, job).map(Self))
    }

    fn state<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let mut archive = Archive::default();
        py.detach(|| self.0.save(&mut archive));
        to_state(py, archive)
    }

    fn __len__(&self) -> usize {
        self.0.indices.len()
    }

    fn row_sizes<'py>(&self, py: Python<'py>) -> Numpy<'py, u32> {
        self.0.starts.windows(2).map(|ends| (ends[1] - ends[0]) as u32).collect::<Vec<_>>().into_pyarray(py)
    }

    fn column_sizes<'py>(&self, py: Python<'py>) -> Numpy<'py, u32> {
        py.detach(|| self.0.column_sizes()).into_pyarray(py)
    }

    /// The sum of the values, and of their squares.
    fn moments(&self, py: Python) -> (f64, f64) {
        let add = |(sum, squares), value: f64| (sum + value, squares + value * value);
        py.detach(|| self.0.values.iter().map(|&value| f64::from(value)).fold((0.0, 0.0), add))
    }

    fn transposed(&self, py: Python, run: Run) -> PyResult<Self> {
        run.go(py, |job| self.0.transposed(job).map(Self))
    }

    fn rescaled(&self, py: Python, run: Run, counts: &str, scale: f32) -> PyResult<Self> {
        let counts = settings(&format!("{counts:?}"))?;
        run.go(py, |_| Ok(Self(recommend::rescale(&self.0, counts, scale))))
    }

    fn hold_out(
        &self,
        py: Python,
        run: Run,
        keys: [PyReadonlyArray1<u64>; 2],
        share: f32,
        seed: u64,
    ) -> PyResult<[Self; 2]> {
        let keys = [keys[0].as_slice()?, keys[1].as_slice()?];
        run.go(py, |_| Ok(recommend::hold_out(&self.0, keys, share, seed)?.map(Self)))
    }

    /// For each user's ranking, its hits, NDCG and average precision against these pairs.
    fn score_rankings<'py>(
        &self,
        py: Python<'py>,
        run: Run,
        ranked: [Positions; 3],
        n: usize,
    ) -> PyResult<Numpy<'py, f64>> {
        let (users, lengths, mut items) =
            (ranked[0].as_slice()?, ranked[1].as_slice()?, ranked[2].as_slice()?);
        let ranking = |(&user, &length): (&u32, &u32)| {
            Some((user, items.split_off(..length as usize)?)).filter(|_| (user as usize) < self.0.rows())
        };
        let rankings: Option<Vec<_>> = users.iter().zip(lengths).map(ranking).collect();
        let rankings = rankings.ok_or_else(|| PyValueError::new_err("the rankings do not fit the pairs"))?;
        Ok(run
            .go(py, |_| Ok(crate::metrics::score_rankings(&rankings, &self.0, n).into_flattened()))?
            .into_pyarray(py))
    }
}
