//! Kinds of event: those to aim for, those to avoid, and the rest, which are evidence.

use serde::{Deserialize, Serialize};

use crate::data::{Column, Key};
use crate::error::{Result, ensure};

/// Half of the key of a value of the column of kinds, which is enough to tell a few apart.
pub type Kind = u32;

pub fn kind_of(key: Key) -> Kind {
    key as Kind
}

/// Both lists are sorted.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
pub struct Aims {
    /// If none is named, all that are not unwanted.
    wanted: Vec<Kind>,
    unwanted: Vec<Kind>,
}

impl Aims {
    pub fn new(wanted: Option<&Column>, unwanted: Option<&Column>) -> Result<Self> {
        let kinds = |values: Option<&Column>| -> Result<Vec<Kind>> {
            let keys = values.map(|values| values.keys(0..values.rows())).transpose()?;
            let mut kinds = Vec::from_iter(keys.into_iter().flatten().map(kind_of));
            kinds.sort_unstable();
            kinds.dedup();
            Ok(kinds)
        };
        let aims = Self { wanted: kinds(wanted)?, unwanted: kinds(unwanted)? };
        let are_apart = !aims.wanted.iter().any(|&kind| aims.is_unwanted(kind));
        ensure!(are_apart, "a kind is in both wanted and unwanted; leave it out of one");
        Ok(aims)
    }

    pub fn is_wanted(&self, kind: Kind) -> bool {
        if self.wanted.is_empty() { !self.is_unwanted(kind) } else { self.wanted.contains(&kind) }
    }

    pub fn is_unwanted(&self, kind: Kind) -> bool {
        self.unwanted.contains(&kind)
    }

    pub fn named(&self) -> impl Iterator<Item = Kind> {
        self.wanted.iter().chain(&self.unwanted).copied()
    }

    /// That of an event that comes with none. It is wanted.
    pub fn default_kind(&self) -> Kind {
        self.wanted.first().copied().unwrap_or_default()
    }
}
