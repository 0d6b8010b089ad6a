//! One fit of any kind of model: batches in, epochs, early stopping.

use super::preparation::{Inspection, Repeats};
use super::{
    Origin, PredictorSettings, RunOptions, Setup, SinglePredictor, TrainingHistory, TrainingRun, Validation,
};
use crate::data::{Batch, Column, Header, Inputs, MAX_CLASSES};
use crate::error::{Result, invalid};
use crate::runtime::Job;

/// A fit under way. It takes the training batches until [`Self::needs_another_pass`] is false, then any validation
/// batches, and is then finished.
pub struct Fit {
    inspection: Inspection,
    validation: Validation,
    run: Box<dyn TrainingRun>,
    /// In this pass over the input.
    rows_seen: usize,
    /// By code, whether a training row has had each class.
    has_class: [bool; MAX_CLASSES],
}

fn start_run(inspection: &Inspection, validation: Validation) -> Result<Box<dyn TrainingRun>> {
    let setup = &inspection.setup;
    let schedule = setup.settings.schedule();
    let held_share = schedule.held_share(validation, inspection.least_events);
    let validates = validation == Validation::Separate || held_share > 0.0;
    setup.start()?.into_run(RunOptions {
        on_disk: inspection.origin != Origin::Table,
        is_single_pass: schedule.epochs == 1 && !schedule.shuffle && !inspection.is_sorted && !validates,
        mixing_seed: inspection.is_sorted.then_some(setup.settings.common.seed),
        loss: setup.objective.loss,
        metric: schedule.metric,
        place: Default::default(),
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
        let setup = Setup::new(settings, header, first, classes, job)?;
        let inspection = Inspection::begin(setup, header, first, origin, job)?;
        let run = start_run(&inspection, validation)?;
        Ok(Self { inspection, validation, run, rows_seen: 0, has_class: [false; MAX_CLASSES] })
    }

    pub fn inputs(&self) -> &Inputs {
        &self.inspection.setup.inputs
    }

    pub fn add(&mut self, batch: &Batch, job: &Job) -> Result<()> {
        let Self { inspection, run, .. } = self;
        if let Some(classes) = inspection.setup.more_classes(batch)? {
            run.add_classes(classes.count())?;
            inspection.setup.classes = Some(classes);
        }
        let rows = inspection.setup.labelled(batch, false)?;
        for (code, has_class) in self.has_class[..inspection.setup.spec().classes].iter_mut().enumerate() {
            *has_class = *has_class || rows.labels.contains(&(code as f32));
        }
        let objective = inspection.setup.objective;
        inspection.add(&rows, job)?;
        if !inspection.pass_is_learned() {
            return Ok(());
        }
        let setup = &inspection.setup;
        if setup.objective != objective {
            run.set_objective(setup.objective)?;
        }
        if let Repeats::Counts(_) = inspection.repeats {
            // Once summed rows are split into events, a faulty value no longer has its row.
            setup.check_values(run.trainer(), &rows.table, job)?;
        }
        let held_share = setup.settings.schedule().held_share(self.validation, inspection.least_events);
        let sampling = setup.sampling(self.rows_seen, held_share);
        self.rows_seen += rows.table.rows;
        setup.each_batch_of_events(rows, &mut inspection.repeats, sampling, |events| run.add(events, job))
    }

    /// Ends a pass over the training rows. If what their first window suggested proved wrong, they must be added again.
    pub fn needs_another_pass(&mut self, job: &Job) -> Result<bool> {
        let is_needed = self.inspection.end_pass(job)?;
        if is_needed {
            self.run = start_run(&self.inspection, self.validation)?;
            self.rows_seen = 0;
        }
        Ok(is_needed)
    }

    pub fn validate_on(&mut self, batch: &Batch, job: &Job) -> Result<()> {
        self.check_classes()?;
        self.inspection.setup.with_known_rows(batch, 1.0, |rows| self.run.add_known(rows, job))
    }

    /// What can be checked only once all the training rows have come.
    fn check_classes(&self) -> Result<()> {
        let setup = &self.inspection.setup;
        let Some(classes) = &setup.classes else { return Ok(()) };
        let name = setup.inputs.label.as_deref().unwrap_or("y");
        let (seen, unseen): (Vec<_>, Vec<_>) = (0..classes.count()).partition(|&code| self.has_class[code]);
        if let [only] = seen[..] {
            return Err(invalid!(
                "column '{name}' has only one class, {}; fit needs two or more",
                classes.shown(only)
            ));
        }
        if let Some(&code) = unseen.first() {
            return Err(invalid!(
                "column '{name}' starts with one class, from which the other was taken to be {}, and no row has \
                 that; mix the rows, or pass them as a table or as files",
                classes.shown(code)
            ));
        }
        setup.check_class_weight()
    }

    /// Runs the epochs, and keeps the best.
    pub fn finish(self, job: &Job) -> Result<SinglePredictor> {
        self.check_classes()?;
        let Self { mut inspection, mut run, rows_seen, .. } = self;
        inspection.record_totals();
        let Inspection { setup, is_sorted, .. } = inspection;
        let schedule = setup.settings.schedule();
        let mut history = TrainingHistory::default();
        let mut first_loss = None;
        let mut best = None;
        while !history.is_done(schedule) {
            let pass = history.epochs.len() as u64;
            let loss = run.epoch(schedule.order(setup.settings.common.seed, pass, is_sorted), job)?;
            first_loss.get_or_insert(loss);
            if history.record(schedule.metric, loss, run.validate(job)?)? {
                // Freed first, so that there are never three copies.
                drop(best.take());
                best = (!history.is_done(schedule)).then(|| dyn_clone::clone_box(run.trainer()));
            }
        }
        let model = SinglePredictor::of(best.unwrap_or_else(|| run.finish()), setup);
        let passes = history.epochs.len() as u64;
        Ok(SinglePredictor {
            history,
            rows_seen,
            passes,
            progressive: first_loss.unwrap_or_default(),
            ..model
        })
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
