//! Which other rows a training row's label statistics come from.

use rayon::prelude::*;
use serde::Serialize;

use super::{FoldPolicy, each_row};
use crate::data::{Column, Periods, TASK_ROWS, Table, key};
use crate::error::{Result, ensure, invalid};
use crate::hash::{Purpose, combine};
use crate::runtime::{in_order, spans};
use crate::settings::{Argument, Name, NamedArgument, Reader};

/// Each row's means then rest on four fifths of the rows. More folds come closer to leave-one-out, which leaks.
const DEFAULT_FOLDS: u32 = 5;
const MAX_FOLDS: u32 = 1000;
const LEAVE_ONE_OUT: &str = "leave-one-out is refused, since its prior gives the label away; use a few folds";

#[derive(Clone, Serialize)]
#[serde(untagged)]
pub enum Holdout {
    Folds(u32),
    /// Rows with a strictly smaller value in this column. These are the ordered target statistics of Prokhorenkova
    /// et al., "CatBoost: unbiased boosting with categorical features", 2018.
    Earlier {
        earlier: Name,
        counts: bool,
        prior: Option<f64>,
    },
    /// Other folds, where rows that agree in this column share a fold.
    Groups {
        groups: Name,
        folds: u32,
    },
}

fn fold_of(seed: u64, value: u64, folds: u32) -> u32 {
    (((combine(seed, value) >> 32) * u64::from(folds)) >> 32) as u32
}

/// Each row's fold, by its cell, so that equal rows share one.
pub fn folds_by_cell(cells: &[u64], folds: usize, seed: u64) -> Vec<u32> {
    let seed = Purpose::Folds.seed(seed);
    each_row(cells.len(), |row| fold_of(seed, key::whole(cells[row] as i64), folds as u32))
}

impl Holdout {
    pub fn read<'a>(given: &'a Reader<'a>) -> Result<Option<Self>> {
        let given = given.or("holdout", DEFAULT_FOLDS);
        let read_folds = |given: &NamedArgument| given.whole(2, MAX_FOLDS.into()).map(|folds| folds as u32);
        let unknown = || given.wrong_type("a number of folds, a splitter, Earlier, Groups or None");
        let parts = match &*given.value {
            Argument::None => return Ok(None),
            Argument::Whole(folds) => {
                let are_few = *folds <= MAX_FOLDS.into();
                ensure!(are_few, "holdout may be up to {MAX_FOLDS} folds, not {folds}; {LEAVE_ONE_OUT}");
                return Ok(Some(Self::Folds(read_folds(&given)?)));
            }
            Argument::Map(parts) => &parts.0,
            _ => return Err(unknown()),
        };
        let column = |name, value| {
            let column = given.part(name, value);
            column.as_name().ok_or_else(|| column.wrong_type("a column name"))
        };
        let option = |name| {
            parts.get(name).filter(|value| **value != Argument::None).map(|value| given.part(name, value))
        };
        Ok(Some(match (parts.get("earlier"), parts.get("groups"), parts.get("folds")) {
            (Some(time), None, None) => Self::Earlier {
                earlier: column("the column of Earlier", time)?,
                counts: option("counts").map_or(Ok(false), |flag| flag.flag())?,
                prior: option("prior").map(|mean| mean.number(-1e100, 1e100)).transpose()?,
            },
            (None, Some(groups), Some(folds)) => Self::Groups {
                groups: column("the column of Groups", groups)?,
                folds: read_folds(&given.part("folds", folds))?,
            },
            _ => return Err(unknown()),
        }))
    }

    pub fn column(&self) -> Option<&Name> {
        match self {
            Self::Folds(_) => None,
            Self::Earlier { earlier: column, .. } | Self::Groups { groups: column, .. } => Some(column),
        }
    }

    pub fn policy(&self) -> FoldPolicy {
        match *self {
            Self::Earlier { counts, prior, .. } => {
                FoldPolicy { is_ordered: true, holds_counts: counts, prior }
            }
            _ => FoldPolicy::default(),
        }
    }

    pub fn folds(&self, periods: &Periods) -> usize {
        match self {
            Self::Folds(folds) | Self::Groups { folds, .. } => *folds as usize,
            Self::Earlier { .. } => periods.count(),
        }
    }

    /// Each row's fold, which depends on no other row. `column` is the one that this holdout names.
    pub fn assign(
        &self,
        table: &Table,
        column: Option<&Column>,
        periods: &Periods,
        seed: u64,
    ) -> Result<Vec<u32>> {
        let seed = Purpose::Folds.seed(seed);
        match (self, column) {
            (Self::Folds(folds), _) => {
                Ok(each_row(table.rows, |row| fold_of(seed, (table.first_row + row) as u64, *folds)))
            }
            (Self::Earlier { .. }, Some(column)) => periods.places(column),
            (Self::Groups { folds, .. }, Some(column)) => {
                let keys = spans(0..column.rows(), TASK_ROWS).into_par_iter().map(|rows| column.keys(rows));
                Ok(in_order(keys)?.into_iter().flatten().map(|key| fold_of(seed, key, *folds)).collect())
            }
            (_, None) => Err(invalid!("the holdout's column was not given")),
        }
    }

    /// Refuses a holdout that the rows cannot fill.
    pub fn check(&self, rows: usize, has_several_folds: bool) -> Result<()> {
        match self {
            Self::Earlier { earlier, .. } if !has_several_folds => Err(invalid!(
                "column '{earlier}' has a single period, so no row has earlier ones; use holdout=5"
            )),
            Self::Groups { groups, .. } if !has_several_folds => {
                Err(invalid!("all the groups of column '{groups}' fell in one fold; it needs more groups"))
            }
            Self::Folds(folds) if *folds > DEFAULT_FOLDS && *folds as usize >= rows => {
                Err(invalid!("holdout={folds} on {rows} rows: {LEAVE_ONE_OUT}"))
            }
            _ => Ok(()),
        }
    }
}
