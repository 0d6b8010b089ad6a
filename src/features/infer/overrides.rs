//! The columns whose kind the settings name.

use std::collections::HashMap;

use serde::Serialize;

use crate::data::Header;
use crate::error::{Result, invalid};
use crate::settings::{Name, Reader};

#[derive(Clone, Copy, Debug)]
pub enum NamedKind {
    Numeric,
    Binned,
    Categorical,
    Text,
}

#[derive(Clone, Serialize)]
pub struct KindOverrides {
    numeric: Option<Vec<Name>>,
    binned: Option<Vec<Name>>,
    categorical: Option<Vec<Name>>,
    /// Only the effects models have this setting, so it is read and described among their own.
    #[serde(skip)]
    text: Option<Vec<Name>>,
}

impl KindOverrides {
    pub fn read<'a>(given: &'a Reader<'a>) -> Result<Self> {
        Ok(Self {
            numeric: given.optional_names("numeric")?,
            binned: given.optional_names("binned")?,
            categorical: given.optional_names("categorical")?,
            text: None,
        })
    }

    pub fn with_text(&self, text: Option<Vec<Name>>) -> Self {
        Self { text, ..self.clone() }
    }

    /// The kind, if any, of each feature column.
    pub fn of_features(&self, header: &Header) -> Result<Vec<Option<NamedKind>>> {
        let places: HashMap<&String, usize> = header.features.iter().zip(0..).collect();
        let mut kinds: Vec<Option<NamedKind>> = vec![None; places.len()];
        let named = [
            (NamedKind::Numeric, &self.numeric),
            (NamedKind::Binned, &self.binned),
            (NamedKind::Categorical, &self.categorical),
            (NamedKind::Text, &self.text),
        ];
        for (kind, names) in named {
            for name in header.resolve_all(names.as_deref().unwrap_or_default())? {
                let setting = |kind: NamedKind| format!("{kind:?}").to_lowercase();
                let refusal = |is: &str| invalid!("column '{name}' cannot be {}: it is {is}", setting(kind));
                let &place = places.get(&name).ok_or_else(|| refusal("no feature"))?;
                kinds[place].replace(kind).map_or(Ok(()), |earlier| Err(refusal(&setting(earlier))))?;
            }
        }
        Ok(kinds)
    }
}
