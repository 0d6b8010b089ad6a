//! The classes of an encoder. More than two each have a mean, and a later batch may bring others.

use std::sync::Arc;

use super::OutputName;
use super::settings::{EncoderSettings, TargetType};
use crate::data::{ClassLimit, Classes, Column, arrays};
use crate::error::{Result, ensure, invalid};

impl EncoderSettings {
    pub(super) fn class_limit(&self) -> ClassLimit {
        if self.description.kind == "TargetEncoder" { ClassLimit::Many } else { ClassLimit::TwoInEncoder }
    }

    /// Those of a first batch, unless its labels are read as numbers.
    pub(super) fn first_classes(&self, labels: &Column, given: Option<&Column>) -> Result<Option<Classes>> {
        let limit = self.class_limit();
        Ok(match (self.target, given) {
            (TargetType::Real, _) => None,
            (_, Some(given)) => Some(limit.check(given.rows()).and_then(|()| Classes::given(given))?),
            // Text that is numbers is read as numbers, as it is under "auto".
            (TargetType::Classes, None) => Some(Classes::found_within(limit, labels, true)?),
            (TargetType::Auto, None) if !arrays::plain_type(&labels.data_type).is_string() => None,
            (TargetType::Auto, None) => match labels.numbers(0..labels.rows()) {
                Ok(_) => None,
                Err(no_number) => Some(Classes::found_within(limit, labels, false).map_err(|no_class| {
                    invalid!("labels must be numbers or classes: {no_number}; and {no_class}")
                })?),
            },
        })
    }

    /// The `known` classes and the new ones among some labels, if there are any.
    pub(super) fn classes_with(&self, known: &Classes, labels: &Column) -> Result<Option<Classes>> {
        let all = known.with_new(self.class_limit(), labels)?;
        // Sorted anew, so that the order in which they came leaves no trace.
        all.map(|all| Classes::given(&all.as_column())).transpose()
    }

    /// The outputs with these classes, where those with two are `plain`.
    pub(super) fn outputs_by_class(
        &self,
        plain: Arc<[OutputName]>,
        classes: &Classes,
    ) -> Result<Arc<[OutputName]>> {
        if classes.count() == 2 {
            return Ok(plain);
        }
        ensure!(
            self.holdout.as_ref().is_none_or(|holdout| holdout.policy().prior.is_none()),
            "the prior of Earlier is one number, and there are {} classes; leave it out",
            classes.count()
        );
        let labels =
            Vec::from_iter((0..classes.count()).map(|place| arrays::written(classes.values(), place)));
        let mut outputs = Vec::new();
        for output in plain.iter() {
            outputs.extend(
                labels.iter().map(|label| OutputName { class: Some(label.clone()), ..output.clone() }),
            );
        }
        Ok(outputs.into())
    }
}
