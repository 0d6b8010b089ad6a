//! What a learner must do to be fitted on a cluster.

use super::Scorer;
use crate::archive::{Archive, Parts};
use crate::error::Result;
use crate::runtime::Job;

pub trait Mergeable {
    /// What this learner has learned since it was `before`, which is of the same kind.
    fn changes_since(&self, before: &dyn Scorer) -> Result<Parts<'static>>;

    /// Applies the changes of several copies of this learner, which learned `rows` rows in all.
    fn merge(&mut self, changes: &[Archive], rows: usize, job: &Job) -> Result<()>;

    /// Whether one worker must learn the first rows alone, since they decide the model's form.
    fn starts_alone(&self) -> bool {
        false
    }

    /// Whether the workers must count their values first, to agree on a vocabulary.
    fn counts_values(&self) -> bool {
        false
    }

    /// From now on, counts values without giving any of them weights.
    fn only_count(&mut self) {}

    /// Adds the counts that such a copy has saved.
    fn absorb_counts(&mut self, _saved: &Archive, _job: &Job) -> Result<()> {
        Ok(())
    }
}

/// A learner as the kind that it is known to be.
pub fn as_kind<Kind: Scorer>(learner: &dyn Scorer) -> &Kind {
    (learner as &dyn std::any::Any).downcast_ref().expect("both learners come from one recipe")
}
