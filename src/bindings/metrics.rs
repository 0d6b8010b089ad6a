//! Judging scores, whichever library they come from.

use numpy::{IntoPyArray, PyArrayMethods, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rayon::prelude::*;

use super::arrow::GivenBatch;
use super::run::Run;
use super::{Numpy, to_python};
use crate::data::Classes;
use crate::error::{Result, ensure};
use crate::loss::{Link, Loss};
use crate::metrics::Scored;
use crate::partition::rows_by_group;
use crate::runtime::in_order;

impl<'py> FromPyObject<'_, 'py> for Loss {
    type Error = PyErr;

    fn extract(name: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(pythonize::depythonize(&name)?)
    }
}

/// For each logit, the probabilities of the negative and of the positive class.
#[pyfunction]
pub fn probabilities<'py>(py: Python<'py>, logits: PyReadonlyArray1<f64>) -> PyResult<Numpy<'py, f64>> {
    let logits = logits.as_slice()?;
    let both = |positive: f64| [1.0 - positive, positive];
    let pairs =
        || Vec::from_iter(logits.iter().map(|&logit| both(Loss::Logistic.mean(logit)))).into_flattened();
    Ok(py.detach(pairs).into_pyarray(py))
}

/// The expected label for each score.
#[pyfunction]
pub fn means<'py>(py: Python<'py>, link: Loss, scores: PyReadonlyArray1<f64>) -> PyResult<Numpy<'py, f64>> {
    let scores = scores.as_slice()?;
    Ok(py.detach(|| Vec::from_iter(scores.iter().map(|&score| link.mean(score)))).into_pyarray(py))
}

/// The score for each of another library's predictions.
#[pyfunction]
pub fn scores_of<'py>(
    py: Python<'py>,
    loss: Loss,
    means: PyReadonlyArray1<f64>,
) -> PyResult<Numpy<'py, f64>> {
    let link = loss.link();
    let range = match link {
        Link::Identity => "-1e30 to 1e30",
        Link::Log => "0 to 1e30",
        Link::Logit => "0 to 1; pass probabilities, not logits",
    };
    let score_of = |(row, &mean): (usize, &f64)| {
        let score = link.score(mean);
        ensure!(
            mean.abs() <= 1e30 && !score.is_nan(),
            "the prediction for row {row} is {mean:?}, and must be from {range}"
        );
        Ok(score)
    };
    Ok(means.as_slice()?.iter().enumerate().map(score_of).collect::<Result<Vec<_>>>()?.into_pyarray(py))
}

/// The name of a loss among the metrics.
#[pyfunction]
pub fn metric_of(loss: Loss) -> &'static str {
    loss.metric()
}

/// A batch's labels as 0 and 1, by the classes that they hold, and its weights, which may be empty.
#[pyfunction]
pub fn binary_labels(
    py: Python,
    run: Run,
    batch: GivenBatch,
    textual: bool,
) -> PyResult<(Numpy<f32>, Numpy<f64>)> {
    let (labels, weights) = run.go(py, |job| {
        let batch = batch.checked()?;
        let labels = batch.labels()?;
        Ok((Classes::found_in(labels, textual, job)?.encode(labels, false)?, batch.weights()?))
    })?;
    Ok((labels.into_pyarray(py), weights.into_pyarray(py)))
}

#[derive(FromPyObject)]
struct GivenScores<'py> {
    scores: PyReadonlyArray1<'py, f64>,
    labels: PyReadonlyArray1<'py, f32>,
    weights: PyReadonlyArray1<'py, f64>,
    link: Loss,
}

impl<'py> FromPyObject<'_, 'py> for Scored {
    type Error = PyErr;

    fn extract(given: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let GivenScores { scores, labels, weights, link } = given.extract()?;
        let scored = Self {
            loss: link,
            scores: scores.to_vec()?,
            labels: labels.to_vec()?,
            weights: weights.to_vec()?,
        };
        if scored.labels.len() != scored.scores.len() || scored.weights.len() != scored.scores.len() {
            return Err(PyValueError::new_err("expected a label and a weight for each score"));
        }
        Ok(scored)
    }
}

#[pyfunction]
pub fn loss(py: Python, run: Run, scored: Scored) -> PyResult<f64> {
    run.go(py, |_| Ok(scored.mean_loss()))
}

/// For each segment, or else for all the rows: their summary, and how it differs from that of `against`.
#[pyfunction]
pub fn summarise<'py>(
    py: Python<'py>,
    run: Run,
    scored: Scored,
    against: Option<Scored>,
    segments: Option<PyReadonlyArray1<u32>>,
) -> PyResult<Bound<'py, PyAny>> {
    let segments = segments.as_ref().map(PyReadonlyArray1::as_slice).transpose()?;
    let lengths = [against.as_ref().map(|other| other.scores.len()), segments.map(<[u32]>::len)];
    if lengths.into_iter().flatten().any(|length| length != scored.scores.len()) {
        return Err(PyValueError::new_err("expected the same rows throughout"));
    }
    let judged = run.go(py, |job| {
        let judge = |ours: &Scored, theirs: Option<&Scored>| {
            job.check()?;
            let comparison = theirs.map(|theirs| ours.compared_with(theirs, job)).transpose()?;
            Ok((ours.summary(), comparison.map_or_else(Vec::new, |found| found.by_name(ours.loss))))
        };
        let Some(segments) = segments else { return Ok(vec![judge(&scored, against.as_ref())?]) };
        let (rows, starts) =
            rows_by_group(segments, segments.iter().max().map_or(0, |&last| last as usize + 1));
        in_order(starts.par_windows(2).map(|ends| {
            let rows = &rows[ends[0]..ends[1]];
            judge(&scored.select(rows), against.as_ref().map(|other| other.select(rows)).as_ref())
        }))
    })?;
    to_python(py, &judged)
}
