//! Events, and the recommenders.

use std::sync::Arc;

use arrow_array::new_empty_array;
use numpy::{IntoPyArray, PyArray2, PyReadonlyArray1, ToPyArray};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::arrow::{Arrow, optional_column, to_pyarrow};
use super::run::Run;
use super::settings::PySettings;
use super::{Numpy, to_python};
use crate::data::Shape;
use crate::error::Result;
use crate::rank;
use crate::recommend::{self, Cap, Likeness, Request, Rule, Side};
use crate::settings::{Clock, Name};

type Positions<'py> = PyReadonlyArray1<'py, u32>;
type Matrix<'py> = Bound<'py, PyArray2<f32>>;

#[derive(FromPyObject)]
pub struct Roles {
    user: Name,
    item: Name,
    value: Option<Name>,
    time: Option<Name>,
}

impl From<Roles> for recommend::Roles {
    fn from(Roles { user, item, value, time }: Roles) -> Self {
        Self { user, item, value, time }
    }
}

#[pyclass]
#[derive(Default)]
pub struct Events(recommend::Events);

#[pymethods]
impl Events {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn add(&mut self, py: Python, run: Run, table: Arrow, times: Option<Arrow>) -> PyResult<()> {
        run.go(py, |job| self.0.add(table.table()?, optional_column(&times)?, job))
    }

    /// Hands over the events, which leaves none here. `matrix` is their shape, if they are its entries.
    fn finish(
        &mut self,
        py: Python,
        run: Run,
        textual: bool,
        matrix: Option<[usize; 2]>,
    ) -> PyResult<Interactions> {
        let events = std::mem::take(&mut self.0);
        let data = run.go(py, |job| match matrix {
            Some([rows, columns]) => events.finish_matrix(Shape { rows, columns }, job),
            None => events.finish(textual, job),
        });
        Ok(Interactions(Arc::new(data?)))
    }
}

/// The users or the items of some interactions.
#[pyclass(frozen)]
pub struct Ids {
    data: Arc<recommend::Interactions>,
    side: fn(&recommend::Interactions) -> &recommend::Ids,
}

impl Ids {
    fn get(&self) -> &recommend::Ids {
        (self.side)(&self.data)
    }
}

#[pymethods]
impl Ids {
    fn __len__(&self) -> usize {
        self.get().count()
    }

    fn values<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_pyarrow(py, &self.get().values)
    }

    /// None if that is the type of the values.
    fn given_type<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let recommend::Ids { values, given_type, .. } = self.get();
        (values.data_type() != given_type)
            .then(|| to_pyarrow(py, &new_empty_array(given_type))?.getattr("type"))
            .transpose()
    }

    fn find<'py>(&self, py: Python<'py>, run: Run, column: Arrow) -> PyResult<Numpy<'py, u32>> {
        Ok(run.go(py, |job| self.get().find(column.column()?, job))?.into_pyarray(py))
    }
}

#[pyclass(frozen)]
pub struct Interactions(pub Arc<recommend::Interactions>);

#[pymethods]
impl Interactions {
    #[new]
    fn new(py: Python, bytes: &[u8]) -> PyResult<Self> {
        Ok(Self(Arc::new(py.detach(|| recommend::Interactions::from_bytes(bytes))?)))
    }

    fn to_bytes(&self, py: Python) -> PyResult<Vec<u8>> {
        Ok(py.detach(|| self.0.to_bytes())?)
    }

    fn plus(&self, py: Python, run: Run, other: &Self) -> PyResult<Self> {
        Ok(Self(Arc::new(run.go(py, |job| self.0.plus(&other.0, job))?.data)))
    }

    fn described(
        &self,
        py: Python,
        run: Run,
        of_users: bool,
        table: Arrow,
        textual: bool,
        earlier: Option<&Self>,
    ) -> PyResult<Self> {
        let earlier = earlier.map(|earlier| &*earlier.0);
        let side = if of_users { Side::Users } else { Side::Items };
        Ok(Self(Arc::new(run.go(py, |job| self.0.described(side, table.table()?, textual, earlier, job))?)))
    }

    #[getter]
    fn users(&self) -> Ids {
        Ids { data: self.0.clone(), side: |data| &data.users }
    }

    #[getter]
    fn items(&self) -> Ids {
        Ids { data: self.0.clone(), side: |data| &data.items }
    }

    #[getter]
    fn pairs(&self) -> usize {
        self.0.pairs.count()
    }

    #[getter]
    fn rows(&self) -> usize {
        self.0.rows
    }

    fn activity<'py>(&self, py: Python<'py>) -> Numpy<'py, u32> {
        py.detach(|| self.0.pairs.row_sizes()).into_pyarray(py)
    }

    fn popularity<'py>(&self, py: Python<'py>) -> Numpy<'py, u32> {
        py.detach(|| self.0.pairs.column_sizes()).into_pyarray(py)
    }
}

/// The length of each ranking; then their items and scores, one ranking after another.
#[pyclass(frozen, get_all)]
pub struct Ranked {
    lengths: Py<PyAny>,
    items: Py<PyAny>,
    scores: Py<PyAny>,
}

impl Ranked {
    fn new(py: Python, ranked: rank::Ranked) -> Self {
        Self {
            lengths: ranked.lengths.into_pyarray(py).into_any().unbind(),
            items: ranked.items.into_pyarray(py).into_any().unbind(),
            scores: ranked.scores.into_pyarray(py).into_any().unbind(),
        }
    }
}

#[derive(FromPyObject)]
struct GivenRule {
    items: Arrow,
    users: Option<Arrow>,
}

fn optional_rule(given: &Option<GivenRule>) -> Result<Option<Rule>> {
    let checked = |rule: &GivenRule| {
        Ok(Rule { items: rule.items.column()?.clone(), users: optional_column(&rule.users)?.cloned() })
    };
    given.as_ref().map(checked).transpose()
}

#[derive(FromPyObject)]
struct GivenRequest {
    n: usize,
    include_seen: bool,
    allow: Option<GivenRule>,
    deny: Option<GivenRule>,
    at_most: Option<(String, usize)>,
    owners: Option<Arrow>,
}

impl GivenRequest {
    fn checked(&self) -> Result<Request> {
        Ok(Request {
            n: self.n,
            include_seen: self.include_seen,
            allow: optional_rule(&self.allow)?,
            deny: optional_rule(&self.deny)?,
            at_most: self.at_most.clone().map(|(column, most)| Cap { column, most }),
            owners: optional_column(&self.owners)?.cloned(),
        })
    }
}

#[pyclass(frozen)]
pub struct Recommender(pub Arc<recommend::Recommender>);

#[pymethods]
impl Recommender {
    #[new]
    fn fit(py: Python, run: Run, settings: &PySettings, roles: Roles, data: &Interactions) -> PyResult<Self> {
        let fit =
            |job: &_| recommend::Recommender::fit(settings.recommender()?, roles.into(), data.0.clone(), job);
        Ok(Self(Arc::new(run.go(py, fit)?)))
    }

    fn extended(&self, py: Python, run: Run, new: &Interactions) -> PyResult<Self> {
        Ok(Self(Arc::new(run.go(py, |job| self.0.extended(&new.0, job))?)))
    }

    fn check_settings(&self, now: &PySettings) -> PyResult<()> {
        Ok(self.0.settings.description.check_unchanged(now.description())?)
    }

    fn members(&self) -> Vec<Self> {
        self.0.scorer.members().iter().cloned().map(Self).collect()
    }

    #[getter]
    fn data(&self) -> Interactions {
        Interactions(self.0.data.clone())
    }

    fn roles<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_python(py, &self.0.roles)
    }

    #[getter]
    fn counts<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_python(py, &self.0.counts())
    }

    #[getter]
    fn half_life(&self) -> Option<f64> {
        self.0.half_life()
    }

    /// Whether the times are dates, so that lengths of time are in seconds.
    #[getter]
    fn has_dates(&self) -> bool {
        self.0.data.timeline.as_ref().is_some_and(|timeline| timeline.clock == Clock::Seconds)
    }

    #[getter]
    fn seed(&self) -> Option<u64> {
        self.0.settings.description.values.get("seed")?.as_u64()
    }

    #[getter]
    fn has_factors(&self) -> bool {
        self.0.scorer.as_factor_model().is_some()
    }

    #[getter]
    fn l2(&self) -> Option<f64> {
        self.0.scorer.record().l2
    }

    fn checks<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_python(py, &self.0.scorer.record().checks)
    }

    fn recommend(&self, py: Python, run: Run, users: Positions, request: GivenRequest) -> PyResult<Ranked> {
        let users = users.as_slice()?;
        Ok(Ranked::new(py, run.go(py, |job| self.0.recommend(users, &request.checked()?, job))?))
    }

    fn recommend_for(
        &self,
        py: Python,
        run: Run,
        history: &Interactions,
        of_one: bool,
        request: GivenRequest,
    ) -> PyResult<Ranked> {
        Ok(Ranked::new(
            py,
            run.go(py, |job| self.0.recommend_for(&history.0, of_one, &request.checked()?, job))?,
        ))
    }

    fn find_items<'py>(&self, py: Python<'py>, run: Run, items: Arrow) -> PyResult<Numpy<'py, u32>> {
        Ok(run.go(py, |job| self.0.find_items(items.column()?, job))?.into_pyarray(py))
    }

    fn find_users<'py>(&self, py: Python<'py>, run: Run, users: Arrow) -> PyResult<Numpy<'py, u32>> {
        Ok(run.go(py, |job| self.0.find_users(users.column()?, job))?.into_pyarray(py))
    }

    fn similar_items(
        &self,
        py: Python,
        run: Run,
        items: Positions,
        request: GivenRequest,
        min_users: u32,
    ) -> PyResult<Ranked> {
        let items = items.as_slice()?;
        let Request { n, allow, deny, .. } = request.checked()?;
        let likeness = Likeness { n, allow, deny, min_users };
        Ok(Ranked::new(py, run.go(py, |job| self.0.similar_items(items, &likeness, job))?))
    }

    fn similar_users(&self, py: Python, run: Run, users: Positions, n: usize) -> PyResult<Ranked> {
        let users = users.as_slice()?;
        Ok(Ranked::new(py, run.go(py, |job| self.0.similar_users(users, n, job))?))
    }

    fn audience(
        &self,
        py: Python,
        run: Run,
        items: Positions,
        n: usize,
        include_seen: bool,
    ) -> PyResult<Ranked> {
        let items = items.as_slice()?;
        Ok(Ranked::new(py, run.go(py, |job| self.0.audience(items, n, include_seen, job))?))
    }

    fn explain(&self, py: Python, run: Run, users: Positions, items: Positions) -> PyResult<Ranked> {
        let users = users.as_slice()?;
        let items = items.as_slice()?;
        Ok(Ranked::new(py, run.go(py, |job| self.0.explain(users, items, job))?))
    }

    fn top_by_factor(&self, py: Python, run: Run, n: usize) -> PyResult<Ranked> {
        Ok(Ranked::new(py, run.go(py, |job| self.0.top_by_factor(n, job))?))
    }

    /// The scores, and how many rows have an unknown user or item.
    fn predict<'py>(
        &self,
        py: Python<'py>,
        run: Run,
        users: Arrow,
        items: Arrow,
    ) -> PyResult<(Numpy<'py, f32>, usize)> {
        let predictions = run.go(py, |job| self.0.predict(users.column()?, items.column()?, job))?;
        Ok((predictions.scores.into_pyarray(py), predictions.unknown))
    }

    fn check_test_set(&self, py: Python, run: Run, test: &Interactions, include_seen: bool) -> PyResult<()> {
        run.go(py, |job| self.0.check_test_set(&test.0, include_seen, job))
    }

    fn evaluate<'py>(
        &self,
        py: Python<'py>,
        run: Run,
        test: &Interactions,
        n: usize,
        include_seen: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        to_python(py, &run.go(py, |job| self.0.evaluate(&test.0, n, include_seen, job))?)
    }

    fn user_factors<'py>(&self, py: Python<'py>, run: Run) -> PyResult<Matrix<'py>> {
        Ok(run.go(py, |_| self.0.factor_model()?.factors()?.users.to_array())?.into_pyarray(py))
    }

    fn item_factors<'py>(&self, py: Python<'py>, run: Run) -> PyResult<Matrix<'py>> {
        Ok(run.go(py, |_| self.0.factor_model()?.factors()?.items.to_array())?.into_pyarray(py))
    }

    fn posterior<'py>(&self, py: Python<'py>, run: Run) -> PyResult<Bound<'py, PyDict>> {
        let posterior = self.0.posterior()?;
        let arrays = PyDict::new(py);
        for (side, name, level) in
            [(&posterior.users, "theta", "activity"), (&posterior.items, "beta", "popularity")]
        {
            arrays.set_item(
                format!("{name}_shape"),
                run.go(py, |_| side.shapes.to_array())?.into_pyarray(py),
            )?;
            arrays.set_item(
                format!("{name}_rate"),
                run.go(py, |_| side.rates()?.to_array())?.into_pyarray(py),
            )?;
            arrays.set_item(format!("{level}_rate"), side.activity_rates.to_pyarray(py))?;
        }
        Ok(arrays)
    }

    fn elbo(&self, py: Python, run: Run) -> PyResult<f64> {
        run.go(py, |job| self.0.elbo(job))
    }

    fn log_likelihood(&self, py: Python, run: Run, data: Option<&Interactions>) -> PyResult<f64> {
        run.go(py, |job| self.0.log_likelihood(data.map(|data| &*data.0), job))
    }

    /// The users' activity and the items' popularity in a drawn data set.
    fn replicate<'py>(
        &self,
        py: Python<'py>,
        run: Run,
        seeds: [u64; 3],
    ) -> PyResult<(Numpy<'py, u32>, Numpy<'py, u32>)> {
        let drawn = run.go(py, |job| self.0.replicate(seeds, job))?;
        Ok((drawn.activity.into_pyarray(py), drawn.popularity.into_pyarray(py)))
    }

    fn explore(
        &self,
        py: Python,
        run: Run,
        users: Positions,
        request: GivenRequest,
        seeds: [u64; 2],
    ) -> PyResult<Ranked> {
        let users = users.as_slice()?;
        Ok(Ranked::new(py, run.go(py, |job| self.0.explore(users, &request.checked()?, seeds, job))?))
    }
}
