//! One fit of any kind of model: batches in, epochs, early stopping.

use super::preparation::{Inspection, Repeats};
use super::{
    Origin, PredictorSettings, RunOptions, Setup, SinglePredictor, TrainingHistory, TrainingRun, Validation,
};
use crate::data::{Batch, Column, Header, Inputs, arrays};
use crate::error::{Result, ensure};
use crate::loss::MeanLoss;
use crate::runtime::Job;

/// A fit under way. It takes the training batches until [`Self::needs_another_pass`] is false, then any validation
/// batches, and is then finished.
pub struct Fit {
    setup: Setup,
    inspection: Inspection,
    validation: Validation,
    run: Box<dyn TrainingRun>,
    /// In this pass over the input.
    rows_seen: usize,
    has_class: [bool; 2],
}

fn held_share(setup: &Setup, inspection: &Inspection, validation: Validation) -> f32 {
    setup.settings.schedule().held_share(validation, inspection.least_events)
}

fn start_run(setup: &Setup, inspection: &Inspection, validation: Validation) -> Result<Box<dyn TrainingRun>> {
    let schedule = setup.settings.schedule();
    let validates = validation == Validation::Separate || held_share(setup, inspection, validation) > 0.0;
    setup.start()?.into_run(RunOptions {
        on_disk: inspection.origin != Origin::Table,
        is_single_pass: schedule.epochs == 1 && !schedule.shuffle && !inspection.is_sorted && !validates,
        mixing_seed: inspection.is_sorted.then_some(setup.settings.common.seed),
        loss: setup.objective.loss,
        metric: schedule.metric,
    })
}

impl Fit {
    /// Sets a model up from the first batch, which is still to be added. `classes` need be given only if that
    /// batch may lack one.
    pub fn begin(
        settings: PredictorSettings,
        header: &Header,
        first: &Batch,
        classes: Option<&Column>,
        validation: Validation,
        origin: Origin,
        job: &Job,
    ) -> Result<Self> {
        let mut setup = Setup::new(settings, header, first, classes, job)?;
        let inspection = Inspection::begin(&mut setup, header, first, origin, job)?;
        let run = start_run(&setup, &inspection, validation)?;
        Ok(Self { setup, inspection, validation, run, rows_seen: 0, has_class: [false; 2] })
    }

    pub fn inputs(&self) -> &Inputs {
        &self.setup.inputs
    }

    pub fn add(&mut self, batch: &Batch, job: &Job) -> Result<()> {
        let Self { setup, inspection, run, .. } = self;
        let rows = setup.labelled(batch, false)?;
        for (label, has_class) in [0.0, 1.0].iter().zip(&mut self.has_class) {
            *has_class = *has_class || rows.labels.contains(label);
        }
        let objective = setup.objective;
        inspection.add(setup, &rows, job)?;
        if !inspection.pass_is_learned() {
            return Ok(());
        }
        if setup.objective != objective {
            run.set_objective(setup.objective)?;
        }
        if let Repeats::Counts(_) = inspection.repeats {
            // Once summed rows are split into events, a faulty value no longer has its row.
            setup.check_values(run.trainer(), &rows.table, job)?;
        }
        let sampling = setup.sampling(self.rows_seen, held_share(setup, inspection, self.validation));
        self.rows_seen += rows.table.rows;
        setup.each_batch_of_events(rows, &mut inspection.repeats, sampling, |events| run.add(events, job))
    }

    /// Ends a pass over the training rows. If what their first window suggested proved wrong, they must be added again.
    pub fn needs_another_pass(&mut self, job: &Job) -> Result<bool> {
        let is_needed = self.inspection.end_pass(&mut self.setup, job)?;
        if is_needed {
            self.run = start_run(&self.setup, &self.inspection, self.validation)?;
            self.rows_seen = 0;
        }
        Ok(is_needed)
    }

    pub fn validate_on(&mut self, batch: &Batch, job: &Job) -> Result<()> {
        self.check_both_classes()?;
        self.setup.with_known_rows(batch, 1.0, |rows| self.run.add_known(rows, job))
    }

    fn check_both_classes(&self) -> Result<()> {
        let Some(classes) = &self.setup.classes else { return Ok(()) };
        ensure!(
            self.has_class == [true; 2],
            "column '{}' has only one class, {}; fit needs both",
            self.setup.inputs.label.as_deref().unwrap_or("y"),
            arrays::shown(classes.values(), self.has_class[1].into())
        );
        Ok(())
    }

    /// Runs the epochs, and keeps the best.
    pub fn finish(self, job: &Job) -> Result<SinglePredictor> {
        self.check_both_classes()?;
        let Self { mut setup, inspection, mut run, rows_seen, .. } = self;
        inspection.record_totals(&mut setup);
        let schedule = setup.settings.schedule();
        let mut history = TrainingHistory::default();
        let mut progressive = MeanLoss::default();
        let mut best = None;
        let mut passes = 0;
        while !history.is_done(schedule) {
            let loss =
                run.epoch(schedule.order(setup.settings.common.seed, passes, inspection.is_sorted), job)?;
            if passes == 0 {
                progressive = loss;
            }
            passes += 1;
            if history.record(schedule.metric, loss, run.validate(job)?)? {
                // Freed first, so that there are never three copies.
                drop(best.take());
                best = (!history.is_done(schedule)).then(|| dyn_clone::clone_box(run.trainer()));
            }
        }
        let model = SinglePredictor::of(best.unwrap_or_else(|| run.finish()), setup);
        Ok(SinglePredictor { history, rows_seen, passes, progressive, ..model })
    }
}

impl SinglePredictor {
    /// Fits on rows that are all in memory.
    pub fn fit(settings: PredictorSettings, rows: &Batch, job: &Job) -> Result<Self> {
        let mut fit =
            Fit::begin(settings, &Header::of(&rows.table), rows, None, Validation::Auto, Origin::Table, job)?;
        fit.add(rows, job)?;
        fit.finish(job)
    }
}
