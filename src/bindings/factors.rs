//! Factor matrices, HPF's posterior, and ranking.

use numpy::{IntoPyArray, PyReadonlyArray1};
use pyo3::prelude::*;

use super::convert::{Numpy, settings};
use super::interactions::Pairs;
use super::run::Run;
use crate::{data, rank, recommend};

#[pyclass]
pub struct Matrix(data::Matrix);

#[pymethods]
impl Matrix {
    #[new]
    fn new(py: Python, run: Run, values: PyReadonlyArray1<f32>, factors: usize) -> PyResult<Self> {
        let values = values.as_slice()?;
        run.go(py, |_| data::Matrix::from_values(values, factors).map(Self))
    }

    #[staticmethod]
    fn noise(
        py: Python,
        run: Run,
        keys: PyReadonlyArray1<u64>,
        factors: usize,
        range: (f32, f32),
        seed: u64,
    ) -> PyResult<Self> {
        let keys = keys.as_slice()?;
        run.go(py, |_| recommend::noise(keys, factors, range, seed).map(Self))
    }

    fn shape(&self) -> (usize, usize) {
        (self.0.rows(), self.0.factors)
    }

    fn values<'py>(&self, py: Python<'py>, run: Run) -> PyResult<Numpy<'py, f32>> {
        Ok(run.go(py, |_| Ok(self.0.to_values()))?.into_pyarray(py))
    }

    fn totals(&self, py: Python, run: Run) -> PyResult<Vec<f64>> {
        run.go(py, |_| Ok(self.0.totals()))
    }

    fn place(&mut self, py: Python, source: &Self, positions: PyReadonlyArray1<u32>) -> PyResult<()> {
        let positions = positions.as_slice()?;
        Ok(py.detach(|| self.0.place(&source.0, positions))?)
    }

    fn nmf_step(&mut self, py: Python, run: Run, others: &Self, pairs: &Pairs) -> PyResult<()> {
        run.go(py, |job| recommend::nmf::step(&mut self.0, &others.0, &pairs.0, job))
    }

    fn als_step(&mut self, py: Python, run: Run, others: &Self, pairs: &Pairs, json: &str) -> PyResult<()> {
        run.go(py, |job| recommend::als::step(&mut self.0, &others.0, &pairs.0, settings(json)?, job))
    }

    fn poisson_terms(&self, py: Python, run: Run, items: &Self, pairs: &Pairs) -> PyResult<Vec<f64>> {
        run.go(py, |job| recommend::poisson_terms(&self.0, &items.0, &pairs.0, job))
    }

    fn pair_scores<'py>(
        &self,
        py: Python<'py>,
        run: Run,
        items: &Self,
        ids: [PyReadonlyArray1<u32>; 2],
    ) -> PyResult<Numpy<'py, f32>> {
        let ids = [ids[0].as_slice()?, ids[1].as_slice()?];
        Ok(run.go(py, |job| rank::pair_scores([&self.0, &items.0], ids, job))?.into_pyarray(py))
    }
}

#[pyclass(frozen)]
pub struct Catalogue(rank::Catalogue);

#[pymethods]
impl Catalogue {
    #[new]
    fn new(py: Python, run: Run, items: &Matrix, allowed: Option<PyReadonlyArray1<u32>>) -> PyResult<Self> {
        let allowed = allowed.as_ref().map(PyReadonlyArray1::as_slice).transpose()?;
        run.go(py, |_| rank::Catalogue::new(&items.0, allowed).map(Self))
    }

    /// `without` is the items that each row of `queries` has seen, and those denied to all.
    fn top_n<'py>(
        &self,
        py: Python<'py>,
        run: Run,
        queries: &Matrix,
        rows: PyReadonlyArray1<u32>,
        n: usize,
        without: (Option<PyRef<Pairs>>, PyReadonlyArray1<u32>),
    ) -> PyResult<(Numpy<'py, u32>, Numpy<'py, u32>, Numpy<'py, f32>)> {
        let exclusions = rank::Exclusions {
            seen: without.0.as_ref().map(|pairs| &pairs.0),
            denied: without.1.as_slice()?,
        };
        let rows = rows.as_slice()?;
        let ranked = run.go(py, |job| rank::top_n(&queries.0, rows, &self.0, n, exclusions, job))?;
        Ok((ranked.lengths.into_pyarray(py), ranked.items.into_pyarray(py), ranked.scores.into_pyarray(py)))
    }
}

#[pyclass]
pub struct Gammas(recommend::Gammas);

#[pymethods]
impl Gammas {
    #[new]
    fn new(
        py: Python,
        run: Run,
        prior: &str,
        shapes: &Matrix,
        row_rates: PyReadonlyArray1<f32>,
        factor_rates: Vec<f64>,
    ) -> PyResult<Self> {
        let row_rates = row_rates.as_slice()?.to_vec();
        run.go(py, |job| {
            recommend::Gammas::restore(settings(prior)?, shapes.0.clone(), row_rates, factor_rates, job)
                .map(Self)
        })
    }

    #[staticmethod]
    fn start(
        py: Python,
        run: Run,
        prior: &str,
        keys: PyReadonlyArray1<u64>,
        factors: usize,
        seed: u64,
    ) -> PyResult<Self> {
        let keys = keys.as_slice()?;
        run.go(py, |job| recommend::Gammas::start(settings(prior)?, keys, factors, seed, job).map(Self))
    }

    fn update_shapes(&mut self, py: Python, run: Run, other: &Self, pairs: &Pairs) -> PyResult<()> {
        run.go(py, |job| self.0.update_shapes(&other.0, &pairs.0, job))
    }

    fn update(&mut self, py: Python, run: Run, other: &Self, pairs: Option<&Pairs>) -> PyResult<()> {
        run.go(py, |job| self.0.update(&other.0, pairs.map(|pairs| &pairs.0), job))
    }

    fn shapes<'py>(&self, py: Python<'py>, run: Run) -> PyResult<Numpy<'py, f32>> {
        Ok(run.go(py, |_| Ok(self.0.shapes.to_values()))?.into_pyarray(py))
    }

    /// Each row's part of the rates, and each factor's.
    fn rates<'py>(&self, py: Python<'py>) -> (Numpy<'py, f32>, Vec<f64>) {
        (self.0.row_rates.clone().into_pyarray(py), self.0.factor_rates.clone())
    }

    /// Each row's part of the rates that the next update will use.
    fn next_row_rates<'py>(&self, py: Python<'py>) -> Numpy<'py, f32> {
        let rates =
            self.0.activity_rates.iter().map(|&rate| self.0.prior.row_rate(self.0.shapes.factors, rate));
        rates.collect::<Vec<_>>().into_pyarray(py)
    }

    fn activity_rates<'py>(&self, py: Python<'py>) -> Numpy<'py, f32> {
        self.0.activity_rates.clone().into_pyarray(py)
    }

    fn totals(&self) -> Vec<f64> {
        self.0.totals.clone()
    }

    fn means(&self, py: Python, run: Run) -> PyResult<Matrix> {
        run.go(py, |_| self.0.means().map(Matrix))
    }

    fn draw(&self, py: Python, run: Run, rows: PyReadonlyArray1<u32>, seed: u64) -> PyResult<Matrix> {
        let rows = rows.as_slice()?;
        run.go(py, |job| self.0.draw(rows, seed, job).map(Matrix))
    }
}

#[pyfunction]
pub fn elbo(py: Python, run: Run, users: &Gammas, items: &Gammas, pairs: &Pairs) -> PyResult<f64> {
    run.go(py, |job| recommend::elbo(&users.0, &items.0, &pairs.0, job))
}

#[pyfunction]
pub fn replicate<'py>(
    py: Python<'py>,
    run: Run,
    users: &Matrix,
    items: &Matrix,
    seed: u64,
) -> PyResult<[Numpy<'py, u32>; 2]> {
    Ok(run
        .go(py, |job| recommend::replicate(&users.0, &items.0, seed, job))?
        .map(|counts| counts.into_pyarray(py)))
}
