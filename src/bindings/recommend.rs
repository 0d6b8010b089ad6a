//! Events, and the recommenders.

use std::sync::Arc;

use arrow_array::new_empty_array;
use numpy::{IntoPyArray, PyArray2, PyReadonlyArray1, ToPyArray};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use serde_json::json;

use super::arrow::{Arrow, optional_column, to_pyarrow};
use super::convert::{Numpy, from_python, to_python};
use super::run::Run;
use super::settings::PySettings;
use crate::data::{Shape, arrays};
use crate::error::ensure;
use crate::rank::Ranked;
use crate::recommend::{
    Aims, Cap, EventColumns, EventDetails, Forgetting, Interactions, InteractionsBuilder, Recent,
    Recommender, Request, Rule, Side, TestRules,
};
use crate::settings::Clock;

/// To rank for one user is about as much work as to score so many rows.
const ROWS_A_LIST: usize = 64;

type Positions<'py> = PyReadonlyArray1<'py, u32>;
/// Some events, and each user's position among theirs.
type PyRecent<'py> = (Bound<'py, PyInteractions>, Positions<'py>);

fn as_recent<'a>((events, users): &'a PyRecent) -> PyResult<Recent<'a>> {
    Ok(Recent { events: &events.get().0, users: users.as_slice()? })
}

from_python!(EventColumns, |columns| {
    let (user, item, value, time, session, kind) = columns.extract()?;
    Ok(Self { user, item, value, time, session, kind })
});

from_python!(Rule, |rule| {
    let (items, users): (Arrow, _) = rule.extract()?;
    Ok(Self { items: items.column()?.clone(), users: optional_column(&users)?.cloned() })
});

from_python!(Request, |request| {
    let (n, include_seen, allow, deny, at_most, owners): (_, _, _, _, Option<_>, _) = request.extract()?;
    let at_most = at_most.map(|(column, most)| Cap { column, most });
    Ok(Self { n, include_seen, allow, deny, at_most, owners: optional_column(&owners)?.cloned() })
});

/// The length of each ranking; then their items and scores, one ranking after another.
impl<'py> IntoPyObject<'py> for Ranked {
    type Target = PyTuple;
    type Output = Bound<'py, PyTuple>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let Self { lengths, items, scores } = self;
        (lengths.into_pyarray(py), items.into_pyarray(py), scores.into_pyarray(py)).into_pyobject(py)
    }
}

#[pyclass(name = "InteractionsBuilder")]
pub struct PyInteractionsBuilder(InteractionsBuilder);

#[pymethods]
impl PyInteractionsBuilder {
    #[new]
    fn new() -> Self {
        Self(InteractionsBuilder::default())
    }

    /// One that keeps the order of the events. Those of a first fit should have the kinds that are named.
    #[staticmethod]
    fn aiming_for(wanted: Option<Arrow>, unwanted: Option<Arrow>, is_first: bool) -> PyResult<Self> {
        let [wanted, unwanted] = [optional_column(&wanted)?, optional_column(&unwanted)?];
        Ok(Self(match is_first {
            true => InteractionsBuilder::aiming_for(wanted, unwanted)?,
            false => InteractionsBuilder::in_order(Aims::new(wanted, unwanted)?),
        }))
    }

    /// One that keeps the order of the events, and reads their kinds as an `earlier` log did.
    #[staticmethod]
    fn following(earlier: &PyInteractions) -> Self {
        Self(InteractionsBuilder::in_order(earlier.0.layout().aims))
    }

    /// `details` are the times, the sessions and the kinds.
    fn add(&mut self, run: Run, table: Arrow, details: [Option<Arrow>; 3]) -> PyResult<()> {
        run.go_on_rows(table.rows(), |job| {
            let [times, sessions, kinds] = details.each_ref().map(optional_column);
            self.0.add(
                table.table()?,
                EventDetails { times: times?, sessions: sessions?, kinds: kinds? },
                job,
            )
        })
    }

    /// Checks that events which were read elsewhere have the kinds that are named. It is of no use after that.
    fn check_kinds_among(&mut self, run: Run, kinds: Arrow) -> PyResult<()> {
        run.go(|job| std::mem::take(&mut self.0).check_kinds_among(kinds.column()?, job))
    }

    /// Hands over the events, which leaves none here. `shape` is that of their matrix, if they are its entries.
    fn finish(&mut self, run: Run, textual: bool, shape: Option<[usize; 2]>) -> PyResult<PyInteractions> {
        let builder = std::mem::take(&mut self.0);
        let shape = shape.map(|[rows, columns]| Shape { rows, columns });
        let data = run.go(|job| builder.finish(textual, shape, job));
        Ok(PyInteractions(Arc::new(data?)))
    }
}

/// The users or the items of a log.
#[pyclass(frozen, name = "Ids")]
pub struct PyIds {
    data: Arc<Interactions>,
    side: Side,
}

#[pymethods]
impl PyIds {
    fn __len__(&self) -> usize {
        self.data.ids(self.side).count()
    }

    fn values<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_pyarrow(py, &self.data.ids(self.side).values)
    }

    /// The values at some positions.
    fn at<'py>(&self, py: Python<'py>, positions: Positions) -> PyResult<Bound<'py, PyAny>> {
        let (ids, positions) = (self.data.ids(self.side), positions.as_slice()?);
        let take = || {
            ensure!(positions.iter().all(|&id| (id as usize) < ids.count()), "an id is out of range");
            arrays::take(&ids.values, positions)
        };
        to_pyarrow(py, &py.detach(take)?)
    }

    /// None if that is the type of the values.
    fn given_type<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let ids = self.data.ids(self.side);
        let differs = *ids.values.data_type() != ids.given_type;
        differs.then(|| to_pyarrow(py, &new_empty_array(&ids.given_type))?.getattr("type")).transpose()
    }

    fn find<'py>(&self, run: Run<'py>, column: Arrow) -> PyResult<Numpy<'py, u32>> {
        run.array_on_rows(column.rows(), |job| self.data.ids(self.side).find(column.column()?, job))
    }

    fn find_all<'py>(&self, run: Run<'py>, column: Arrow) -> PyResult<Numpy<'py, u32>> {
        let what = self.side.pick("users", "items");
        run.array_on_rows(column.rows(), |job| self.data.ids(self.side).find_all(what, column.column()?, job))
    }

    /// All the positions, by ascending id.
    fn order<'py>(&self, py: Python<'py>) -> PyResult<Numpy<'py, u32>> {
        Ok(py.detach(|| self.data.ids(self.side).order())?.into_pyarray(py))
    }

    /// The number of pairs of each, by ascending id.
    fn degrees<'py>(&self, run: Run<'py>) -> PyResult<Numpy<'py, u32>> {
        run.array(|job| {
            let degrees = self.data.whole(job)?.degrees(self.side);
            Ok(self.data.ids(self.side).order()?.into_iter().map(|id| degrees[id as usize]).collect())
        })
    }

    /// The log, with side features for these ids.
    fn with_features(
        &self,
        run: Run,
        table: Arrow,
        textual: bool,
        earlier: Option<&PyInteractions>,
    ) -> PyResult<PyInteractions> {
        let earlier = earlier.map(|earlier| &*earlier.0);
        let data = run.go(|job| self.data.with_features(self.side, table.table()?, textual, earlier, job))?;
        Ok(PyInteractions(Arc::new(data)))
    }
}

#[pyclass(frozen, name = "Interactions")]
pub struct PyInteractions(pub Arc<Interactions>);

#[pymethods]
impl PyInteractions {
    /// Its items, as a message.
    fn catalogue(&self) -> PyResult<Vec<u8>> {
        Ok(self.0.catalogue()?)
    }

    #[getter]
    fn users(&self) -> PyIds {
        PyIds { data: self.0.clone(), side: Side::Users }
    }

    #[getter]
    fn items(&self) -> PyIds {
        PyIds { data: self.0.clone(), side: Side::Items }
    }

    fn pairs(&self, run: Run) -> PyResult<usize> {
        run.go(|job| Ok(self.0.whole(job)?.pairs.count()))
    }

    #[getter]
    fn rows(&self) -> usize {
        self.0.rows
    }
}

#[pyclass(frozen, name = "Recommender")]
pub struct PyRecommender(pub Arc<Recommender>);

#[pymethods]
impl PyRecommender {
    #[new]
    fn fit(run: Run, settings: &PySettings, columns: EventColumns, data: &PyInteractions) -> PyResult<Self> {
        let model = run.go(|job| Recommender::fit(settings.recommender()?, columns, data.0.clone(), job))?;
        Ok(Self(Arc::new(model)))
    }

    fn builder(&self) -> PyInteractionsBuilder {
        PyInteractionsBuilder(self.0.builder())
    }

    fn extended(&self, run: Run, new: &PyInteractions) -> PyResult<Self> {
        Ok(Self(Arc::new(run.go(|job| self.0.extended(&new.0, job))?)))
    }

    /// None if it has nothing to forget.
    fn forgetting(
        &self,
        run: Run,
        users: Option<Arrow>,
        items: Option<Arrow>,
        before: Option<Arrow>,
    ) -> PyResult<Option<Self>> {
        let model = run.go(|job| {
            let [users, items, before] = [&users, &items, &before].map(optional_column);
            self.0.forgetting(Forgetting { users: users?, items: items?, before: before? }, job)
        })?;
        Ok(model.map(|model| Self(Arc::new(model))))
    }

    fn members(&self) -> Vec<Self> {
        self.0.members().iter().cloned().map(Self).collect()
    }

    #[getter]
    fn data(&self) -> PyInteractions {
        PyInteractions(self.0.data.clone())
    }

    fn columns(&self, py: Python) -> PyResult<Py<PyAny>> {
        to_python(py, &self.0.columns)
    }

    /// What the fit chose. With dates, the half-life is in seconds.
    fn summary(&self, py: Python) -> PyResult<Py<PyAny>> {
        let Recommender { data, scaling, scorer, .. } = &*self.0;
        let summary = json!({
            "counts": scaling.counts,
            "half_life": scaling.half_life(),
            "has_dates": data.timeline.as_ref().is_some_and(|timeline| timeline.clock == Clock::Seconds),
            "seed": self.0.description().values.get("seed"),
            "scorer": scorer.record(),
        });
        to_python(py, &summary)
    }

    fn has_factors(&self, run: Run) -> PyResult<bool> {
        run.go(|_| Ok(self.0.scorer.factors()?.is_some()))
    }

    fn recommend(&self, run: Run, users: Positions, request: Request) -> PyResult<Ranked> {
        let users = users.as_slice()?;
        run.go_on_rows(ROWS_A_LIST * users.len(), |job| self.0.recommend(users, &request, job))
    }

    fn recommend_after(
        &self,
        run: Run,
        users: Positions,
        recent: PyRecent,
        request: Request,
    ) -> PyResult<Ranked> {
        let (users, recent) = (users.as_slice()?, as_recent(&recent)?);
        run.go_on_rows(ROWS_A_LIST * users.len() + recent.events.rows, |job| {
            self.0.recommend_after(users, recent, &request, job)
        })
    }

    fn recommend_for(
        &self,
        run: Run,
        history: &PyInteractions,
        of_one: bool,
        request: Request,
    ) -> PyResult<Ranked> {
        run.go(|job| self.0.recommend_for(&history.0, of_one, &request, job))
    }

    fn similar_items(
        &self,
        run: Run,
        items: Positions,
        request: Request,
        min_users: u32,
    ) -> PyResult<Ranked> {
        let items = items.as_slice()?;
        run.go(|job| self.0.similar_items(items, &request, min_users, job))
    }

    fn similar_users(&self, run: Run, users: Positions, n: usize) -> PyResult<Ranked> {
        let users = users.as_slice()?;
        run.go(|job| self.0.similar_users(users, n, job))
    }

    fn audience(&self, run: Run, items: Positions, request: Request) -> PyResult<Ranked> {
        let items = items.as_slice()?;
        run.go(|job| self.0.audience(items, request.n, request.include_seen, job))
    }

    fn explain(
        &self,
        run: Run,
        users: Positions,
        items: Positions,
        recent: Option<PyRecent>,
    ) -> PyResult<Ranked> {
        let [users, items] = [users.as_slice()?, items.as_slice()?];
        let recent = recent.as_ref().map(as_recent).transpose()?;
        run.go(|job| self.0.explain(users, items, recent, job))
    }

    fn top_by_factor(&self, run: Run, n: usize) -> PyResult<Ranked> {
        run.go(|job| self.0.top_by_factor(n, job))
    }

    /// The scores, and how many rows have an unknown user or item.
    fn predict<'py>(&self, run: Run<'py>, pairs: [Arrow; 2]) -> PyResult<(Numpy<'py, f32>, usize)> {
        let scores = run.go(|job| self.0.predict(pairs[0].column()?, pairs[1].column()?, job))?;
        Ok((scores.scores.into_pyarray(run.py()), scores.unknown))
    }

    fn check_test_set(&self, run: Run, test: &PyInteractions, include_seen: bool) -> PyResult<()> {
        run.go(|job| self.0.check_test_set(&test.0, include_seen, job))
    }

    fn evaluate(
        &self,
        run: Run,
        test: &PyInteractions,
        n: usize,
        include_seen: bool,
        against: Option<&Self>,
        segments: Option<Positions>,
    ) -> PyResult<Py<PyAny>> {
        let segments = segments.as_ref().map(|segments| segments.as_slice()).transpose()?;
        let rules = TestRules { n, include_seen, against: against.map(|other| &*other.0), segments };
        to_python(run.py(), &run.go(|job| self.0.evaluate(&test.0, rules, job))?)
    }

    fn factors<'py>(&self, run: Run<'py>, of: &PyIds) -> PyResult<Bound<'py, PyArray2<f32>>> {
        let copy = |_: &_| {
            let factors = self.0.scorer.require_factors()?;
            of.side.pick(&factors.users, &factors.items).to_array()
        };
        Ok(run.go(copy)?.into_pyarray(run.py()))
    }

    fn posterior<'py>(&self, run: Run<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (py, posterior) = (run.py(), self.0.posterior()?);
        let arrays = PyDict::new(py);
        let sides = [(&posterior.users, "theta", "activity"), (&posterior.items, "beta", "popularity")];
        for (side, name, level) in sides {
            let [shapes, rates] = run.go(|_| Ok([side.shapes.to_array()?, side.rates()?.to_array()?]))?;
            arrays.set_item(format!("{name}_shape"), shapes.into_pyarray(py))?;
            arrays.set_item(format!("{name}_rate"), rates.into_pyarray(py))?;
            arrays.set_item(format!("{level}_rate"), side.activity_rates.to_pyarray(py))?;
        }
        Ok(arrays)
    }

    fn elbo(&self, run: Run) -> PyResult<f64> {
        run.go(|job| self.0.elbo(job))
    }

    fn log_likelihood(&self, run: Run, data: Option<&PyInteractions>) -> PyResult<f64> {
        run.go(|job| self.0.log_likelihood(data.map(|data| &*data.0), job))
    }

    /// The users' activity and the items' popularity in a drawn data set.
    fn replicate<'py>(&self, run: Run<'py>, seeds: [u64; 3]) -> PyResult<[Numpy<'py, u32>; 2]> {
        let drawn = run.go(|job| self.0.replicate(seeds, job))?;
        Ok([drawn.activity, drawn.popularity].map(|counts| counts.into_pyarray(run.py())))
    }

    fn explore(&self, run: Run, users: Positions, request: Request, seeds: [u64; 2]) -> PyResult<Ranked> {
        let users = users.as_slice()?;
        run.go(|job| self.0.explore(users, &request, seeds, job))
    }
}
