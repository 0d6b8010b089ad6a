//! The extension module `manyhot._core`: the only code that knows Python.
//!
//! `convert`, `arrow`, `row` and `settings` carry values across. `run` releases the GIL, and `shared` guards a model
//! that is learning. Each other file wraps one part of the crate.

mod arrow;
mod chain;
mod cluster;
mod columns;
mod convert;
mod encode;
mod formats;
mod metrics;
mod predict;
mod recommend;
mod replay;
mod row;
mod run;
mod saved;
mod settings;
mod shared;

#[global_allocator]
static ALLOCATOR: crate::memory::Allocator = crate::memory::Allocator;

#[pyo3::pymodule(gil_used = true)]
mod _core {
    use pyo3::prelude::*;

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");
    /// What stands for a missing number, in small letters.
    #[pymodule_export]
    const MISSING_WORDS: &[&str] = &crate::data::numbers::MISSING_WORDS;
    #[pymodule_export]
    use super::{
        arrow::CheckedBatch,
        chain::{chain_columns, chain_looking_ahead, fit_chain, update_chain},
        cluster::{
            PyPredictorWorker, PyRecommenderWorker, fit_predictor_on, fit_recommender_on, pieces_of, united,
        },
        columns::{
            TextTypes, bins, date_order, dates_in_iso, instants, keys, moments, numbers, partition, periods,
            rows_by_group,
        },
        encode::{PyEncoder, PyFoldCounts, distinct_times, finest_folds},
        formats::{PyCsvReader, parse_sparse, parse_vowpal, sniff_csv, survey_vowpal},
        metrics::{
            by_class, choice_summary, loss, losses, means, metric_of, probabilities, scores_of, summarise,
            unscored,
        },
        predict::{PyFit, PyPredictor, are_sorted, refuses_negative_labels},
        recommend::{PyIds, PyInteractions, PyInteractionsBuilder, PyRecommender},
        replay::replay_plan,
        saved::{PySaved, check_settings, checksum, combine, write_atomically},
        settings::PySettings,
    };

    #[pyfunction]
    fn default_threads() -> usize {
        crate::runtime::default_threads()
    }

    /// Runs the server with a command line's arguments, until it is told to stop. Returns the exit status.
    #[pyfunction]
    fn serve(py: Python, arguments: Vec<std::ffi::OsString>) -> u8 {
        py.detach(|| crate::server::main(arguments))
    }

    /// The SIMD level in use, and all that this CPU has.
    #[pyfunction]
    fn simd_levels() -> (&'static str, Vec<&'static str>) {
        (crate::simd::level().0, crate::simd::levels().into_iter().map(|level| level.0).collect())
    }

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        crate::memory::hold();
        module.add("OutOfMemoryError", super::convert::out_of_memory(module.py())?)?;
        crate::simd::ignored_level().map_or(Ok(()), |message| super::run::warn(module.py(), &message))
    }
}
