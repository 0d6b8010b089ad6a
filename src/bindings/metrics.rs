//! Evaluating scores, whichever library they come from.

use numpy::{IntoPyArray, PyArrayMethods, PyReadonlyArray1};
use pyo3::prelude::*;
use rayon::prelude::*;

use super::arrow::ArrowBatch;
use super::convert::{Numpy, from_python, to_python};
use super::run::Run;
use crate::data::Classes;
use crate::error::{Result, ensure, invalid};
use crate::loss::{Link, Loss};
use crate::metrics::Scored;
use crate::partition::rows_by_group;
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

/// The expected label for each score.
#[pyfunction]
pub fn means(loss: Loss, scores: PyReadonlyArray1<f64>) -> PyResult<Numpy<f64>> {
    let (py, scores) = (scores.py(), scores.as_slice()?);
    Ok(py.detach(|| Vec::from_iter(scores.iter().map(|&score| loss.link().mean(score)))).into_pyarray(py))
}

/// The score for each of another library's predictions.
#[pyfunction]
pub fn scores_of(loss: Loss, means: PyReadonlyArray1<f64>) -> PyResult<Numpy<f64>> {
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
    let scores: Result<Vec<_>> = means.as_slice()?.iter().enumerate().map(score_of).collect();
    Ok(scores?.into_pyarray(means.py()))
}

/// The name of a loss among the metrics.
#[pyfunction]
pub fn metric_of(loss: Loss) -> &'static str {
    loss.metric()
}

/// A batch's labels as 0 and 1, by the classes that they hold, and its weights, which may be empty.
#[pyfunction]
pub fn binary_labels(run: Run, batch: ArrowBatch, textual: bool) -> PyResult<(Numpy<f32>, Numpy<f64>)> {
    let (labels, weights) = run.go(|job| {
        let batch = batch.checked()?;
        let labels = batch.labels()?;
        Ok((Classes::found_in(labels, textual, job)?.encode(labels, false)?, batch.weights()?))
    })?;
    Ok((labels.into_pyarray(run.py()), weights.into_pyarray(run.py())))
}

from_python!(Scored, |scored| {
    let (scores, labels, weights, loss): (Numpy<f64>, Numpy<f32>, Numpy<f64>, Loss) = scored.extract()?;
    let (scores, labels, weights) = (scores.to_vec()?, labels.to_vec()?, weights.to_vec()?);
    if labels.len() != scores.len() || weights.len() != scores.len() {
        return Err(invalid!("expected a label and a weight for each score").into());
    }
    Ok(Self { loss, scores, labels, weights })
});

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
    let lengths = [against.as_ref().map(|other| other.scores.len()), segments.map(<[u32]>::len)];
    let summaries = run.go(|job| {
        let count = scored.scores.len();
        ensure!(lengths.iter().flatten().all(|&length| length == count), "expected the same rows throughout");
        let summary = |ours: &Scored, theirs: Option<&Scored>| {
            job.check()?;
            let comparison = theirs.map(|theirs| ours.compared_with(theirs, job)).transpose()?;
            Ok((ours.summary(), ours.scores.len(), comparison.unwrap_or_default()))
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
