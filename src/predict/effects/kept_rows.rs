//! All the rows that a model has learned, for as long as they are few enough to keep.

use super::config::EffectsConfig;
use super::events::PatternRows;
use super::posterior::MAX_ROWS;
use crate::archive::{Archive, Parts};
use crate::error::Result;

#[derive(Clone, Default)]
pub struct KeptRows {
    pub(super) patterns: PatternRows,
    /// The rows before any were merged, and how many of them the last fit saw.
    pub(super) rows: u64,
    pub(super) fitted: u64,
}

impl KeptRows {
    /// Those of a fit, unless they are too many.
    pub fn of(patterns: &PatternRows) -> Option<Self> {
        let rows = patterns.len() as u64;
        PatternRows::default().may_keep(patterns).then(|| Self {
            patterns: patterns.clone(),
            rows,
            fitted: rows,
        })
    }

    /// Has the next batch bring a fit.
    pub fn expire(&mut self) {
        self.fitted = 0;
    }

    pub fn save<'a>(kept: &'a Option<Self>, parts: &mut Parts<'a>) -> Result<()> {
        if let Some(kept) = kept {
            let mut own = kept.patterns.saved()?;
            own.put("rows", vec![kept.rows, kept.fitted]);
            parts.nest("kept", own);
        }
        Ok(())
    }

    pub fn load(archive: &Archive, config: &EffectsConfig) -> Result<Option<Self>> {
        let load = || {
            let archive = archive.member("kept")?;
            let [rows, fitted] = archive.take_array("rows", |rows: u64| rows < MAX_ROWS)?;
            Ok(Self { patterns: PatternRows::load(&archive, config)?, rows, fitted })
        };
        archive.has("kept").then(load).transpose()
    }
}
