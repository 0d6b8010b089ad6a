//! The setting `monotone`: the columns with which a prediction may only rise, or only fall.

use serde::Serialize;

use crate::data::{Header, Table};
use crate::error::{Result, ensure, invalid};
use crate::features::{ColumnKind, ColumnSpec, KindOverrides, NamedKind, Schema};
use crate::math::Direction;
use crate::settings::{Argument, Name, NamedArgument};

const FORM: &str = "a dict from column to 1 or -1";

/// Columns with their signs. They are pairs, since the keys of JSON can only be text.
#[derive(Serialize)]
pub struct MonotoneColumns(Vec<(Name, i8)>);

impl MonotoneColumns {
    pub fn read(given: &NamedArgument) -> Result<Self> {
        let entry = |pair: &Argument| {
            let Argument::List(pair) = pair else { return Err(given.wrong_type(FORM)) };
            let [column, sign] = &pair[..] else { return Err(given.wrong_type(FORM)) };
            let name = given.part(given.name, column).name()?;
            let sign = given.part(&format!("the sign of {column} in monotone"), sign).choice(&[1, -1, 0])?;
            Ok((name, sign))
        };
        let Argument::List(pairs) = &*given.value else { return Err(given.wrong_type(FORM)) };
        pairs.iter().map(entry).collect::<Result<_>>().map(Self)
    }

    /// Reads each of them as a quantity alone. An id would let each value go its own way, and so would a cross.
    pub fn apply(
        &self,
        schema: &mut Schema,
        overrides: &KindOverrides,
        header: &Header,
        first: &Table,
    ) -> Result<()> {
        let named_kinds = overrides.of_features(header)?;
        for (name, sign) in self.0.iter().filter(|(_, sign)| *sign != 0) {
            let name = header.resolve(name)?;
            let refusal = |why: &str| invalid!("column '{name}' cannot be monotone: {why}");
            let place = header.features.iter().position(|feature| *feature == name);
            let place = place.ok_or_else(|| refusal("it is no feature"))?;
            let amount = match (named_kinds[place], &schema.columns[place].kind) {
                (Some(NamedKind::Numeric), _) => {
                    return Err(refusal("it is in numeric=; take it out of that"));
                }
                (Some(NamedKind::Categorical | NamedKind::Text), _)
                | (_, ColumnKind::Sparse | ColumnKind::Clock(_)) => None,
                (_, ColumnKind::Amount) => Some(schema.columns[place].clone()),
                _ => ColumnSpec::as_amount(&first.columns[place])?,
            };
            let mut amount = amount.ok_or_else(|| refusal("it is read as ids, text or times, which have no order; give it as numbers, or take it out of monotone"))?;
            ensure!(
                !schema.crosses.iter().flatten().any(|&crossed| crossed == place),
                "{}",
                refusal("it is in a cross; take it out of crosses")
            );
            amount.direction = if *sign > 0 { Direction::Rising } else { Direction::Falling };
            schema.columns[place] = amount;
        }
        Ok(())
    }
}
