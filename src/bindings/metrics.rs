//! Evaluating scores, whichever library they come from.

use numpy::{IntoPyArray, PyArrayMethods, PyReadonlyArray1};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use rayon::prelude::*;

use super::arrow::{Arrow, ArrowBatch, optional_column, to_pyarrow};
use super::convert::{Numpy, from_python, to_python};
use super::run::Run;
use crate::data::{Classes, Column};
use crate::error::{Result, ensure};
use crate::loss::Loss;
use crate::metrics::{self, LoggedChoice, Scored, scores_of_means, scores_of_probabilities};
use crate::partition::rows_by_group;
use crate::predict::scored_rows;
use crate::runtime::in_order;

from_python!(Loss, |name| Ok(pythonize::depythonize(name)?));

/// For each logit, the probabilities of the negative and of the positive class.
#[pyfunction]
pub fn probabilities(logits: PyReadonlyArray1<f64>) -> PyResult<Numpy<f64>> {
    let (py, logits) = (logits.py(), logits.as_slice()?);
    let both = |positive: f64| [1.0 - positive, positive];
    let pairs = logits.iter().map(|&logit| both(Loss::Logistic.link().mean(logit)));
    Ok(py.detach(|| Vec::from_iter(pairs).into_flattened()).into_pyarray(py))
}

/// For `outputs` scores of each row: its expected label, or its probability of each class.
#[pyfunction]
pub fn means(loss: Loss, scores: PyReadonlyArray1<f64>, outputs: usize) -> PyResult<Numpy<f64>> {
    let (py, scores) = (scores.py(), scores.as_slice()?);
    Ok(py.detach(|| loss.means(scores.to_vec(), outputs)).into_pyarray(py))
}

/// The scores for another library's predictions, of which each row has `columns`.
#[pyfunction]
pub fn scores_of(loss: Loss, predictions: PyReadonlyArray1<f64>, columns: usize) -> PyResult<Numpy<f64>> {
    let (py, predictions) = (predictions.py(), predictions.as_slice()?);
    let scores = py.detach(|| match columns {
        1 => scores_of_means(loss, predictions),
        classes => scores_of_probabilities(predictions, classes),
    });
    Ok(scores?.into_pyarray(py))
}

#[pyfunction]
pub fn losses(py: Python) -> PyResult<Py<PyAny>> {
    to_python(py, &Loss::ALL)
}

/// The name of a loss among the metrics.
#[pyfunction]
pub fn metric_of(loss: Loss) -> &'static str {
    loss.metric()
}

/// Labels that are places among the sorted classes, as places in a list of those classes.
fn places_in(list: &Column, classes: &Classes, labels: Vec<f64>) -> Result<Vec<f64>> {
    let mut listed = vec![0.0; classes.count()];
    for (position, place) in classes.places_of(list)?.into_iter().enumerate() {
        listed[place as usize] = position as f64;
    }
    Ok(labels.into_iter().map(|place| listed[place as usize]).collect())
}

/// Test rows that no model reads: what each one's exposure adds to its score, its label and its weight; and any
/// classes, which are those `given`, in that order, or else those of the labels.
#[pyfunction]
pub fn unscored(
    run: Run,
    batch: ArrowBatch,
    loss: Loss,
    given: Option<Arrow>,
    textual: bool,
) -> PyResult<Py<PyAny>> {
    let (rows, classes) = run.go(|job| {
        let batch = batch.checked()?;
        let zeros = vec![0.0; batch.table.rows];
        if !loss.has_classes() {
            return Ok((scored_rows(loss, None, &batch, zeros)?, None));
        }
        let Some(list) = optional_column(&given)? else {
            let classes = Classes::found_in(batch.labels()?, textual, job)?;
            return Ok((scored_rows(loss, Some(&classes), &batch, zeros)?, Some(classes.values().clone())));
        };
        let classes = Classes::given(list)?;
        let rows = scored_rows(loss, Some(&classes), &batch, zeros)?;
        let listed = list.take(&Vec::from_iter(0..list.rows() as u32))?;
        Ok((Scored { labels: places_in(list, &classes, rows.labels)?, ..rows }, Some(listed)))
    })?;
    let py = run.py();
    let classes = classes.map(|classes| to_pyarrow(py, &classes)).transpose()?;
    let [offsets, labels, weights] = [rows.scores, rows.labels, rows.weights].map(|all| all.into_pyarray(py));
    (offsets, labels, weights, classes).into_py_any(py)
}

from_python!(Scored, |scored| {
    let (scores, labels, weights, loss): (Numpy<f64>, Numpy<f64>, Numpy<f64>, Loss) = scored.extract()?;
    let scored =
        Self { loss, scores: scores.to_vec()?, labels: labels.to_vec()?, weights: weights.to_vec()? };
    scored.check()?;
    Ok(scored)
});

#[pyfunction]
pub fn by_class(run: Run, scored: Scored) -> PyResult<Py<PyAny>> {
    to_python(run.py(), &run.go(|_| Ok(scored.by_class()))?)
}

#[pyfunction]
pub fn loss(run: Run, scored: Scored) -> PyResult<f64> {
    run.go(|_| Ok(scored.mean_loss()))
}

/// For each segment, or else for all the rows: their summary, and how it differs from that of `against`.
#[pyfunction]
pub fn summarise(
    run: Run,
    scored: Scored,
    against: Option<Scored>,
    segments: Option<PyReadonlyArray1<u32>>,
) -> PyResult<Py<PyAny>> {
    let segments = segments.as_ref().map(PyReadonlyArray1::as_slice).transpose()?;
    let lengths = [against.as_ref().map(Scored::rows), segments.map(<[u32]>::len)];
    let summaries = run.go(|job| {
        let count = scored.rows();
        ensure!(lengths.iter().flatten().all(|&length| length == count), "expected the same rows throughout");
        let summary = |ours: &Scored, theirs: Option<&Scored>| {
            job.check()?;
            let comparison = theirs.map(|theirs| ours.compared_with(theirs, job)).transpose()?;
            Ok((ours.summary(), ours.rows(), comparison.unwrap_or_default()))
        };
        let Some(segments) = segments else { return Ok(vec![summary(&scored, against.as_ref())?]) };
        let groups = segments.iter().max().map_or(0, |&last| last as usize + 1);
        let (rows, starts) = rows_by_group(segments, groups);
        in_order(starts.par_windows(2).map(|ends| {
            let rows = &rows[ends[0]..ends[1]];
            summary(&scored.select(rows), against.as_ref().map(|other| other.select(rows)).as_ref())
        }))
    })?;
    to_python(run.py(), &summaries)
}

/// The first two have a number for each candidate, and the next three for each decision.
#[pyfunction]
pub fn choice_summary(
    run: Run,
    decisions: PyReadonlyArray1<u32>,
    predictions: PyReadonlyArray1<f64>,
    chosen_rows: PyReadonlyArray1<usize>,
    propensities: PyReadonlyArray1<f64>,
    rewards: PyReadonlyArray1<f64>,
    are_classes: bool,
) -> PyResult<Py<PyAny>> {
    let (decisions, predictions) = (decisions.as_slice()?, predictions.as_slice()?);
    let logged = chosen_rows.as_slice()?.iter().zip(propensities.as_slice()?).zip(rewards.as_slice()?);
    let choices =
        Vec::from_iter(logged.map(|((&row, &propensity), &reward)| LoggedChoice { row, propensity, reward }));
    to_python(run.py(), &run.go(|_| metrics::choice_summary(decisions, predictions, &choices, are_classes))?)
}
