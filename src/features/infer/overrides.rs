//! The columns whose kind the settings name.

use std::collections::HashMap;

use serde::Serialize;

use crate::data::Header;
use crate::error::{Result, invalid};
use crate::settings::{Name, Reader};

#[derive(Clone, Copy, PartialEq)]
pub enum NamedKind {
    Numeric,
    Binned,
    Categorical,
}

#[derive(Clone, Serialize)]
pub struct KindOverrides {
    numeric: Option<Vec<Name>>,
    binned: Option<Vec<Name>>,
    categorical: Option<Vec<Name>>,
}

impl NamedKind {
    fn name(self) -> &'static str {
        match self {
            Self::Numeric => "numeric",
            Self::Binned => "binned",
            Self::Categorical => "categorical",
        }
    }
}

impl KindOverrides {
    pub fn read<'a>(given: &'a Reader<'a>) -> Result<Self> {
        Ok(Self {
            numeric: given.optional_names("numeric")?,
            binned: given.optional_names("binned")?,
            categorical: given.optional_names("categorical")?,
        })
    }

    /// The kind, if any, of each feature column.
    pub fn of_features(&self, header: &Header) -> Result<Vec<Option<NamedKind>>> {
        let places: HashMap<&String, usize> = header.features.iter().zip(0..).collect();
        let mut kinds: Vec<Option<NamedKind>> = vec![None; places.len()];
        let named = [
            (NamedKind::Numeric, &self.numeric),
            (NamedKind::Binned, &self.binned),
            (NamedKind::Categorical, &self.categorical),
        ];
        for (kind, names) in named {
            for name in header.resolve_all(names.as_deref().unwrap_or_default())? {
                let refusal = |is: &str| invalid!("column '{name}' cannot be {}: it is {is}", kind.name());
                let &place = places.get(&name).ok_or_else(|| refusal("no feature"))?;
                if let Some(earlier) = kinds[place].replace(kind) {
                    return Err(refusal(earlier.name()));
                }
            }
        }
        Ok(kinds)
    }
}
