//! What a request asks to have written, and what it is told.

use serde::Serialize;

use super::log::{DecisionRecord, LogEntry};
use crate::data::Key;

/// An entry for the log, with what is known of it once it is committed.
pub struct NewEntry {
    pub entry: LogEntry,
    /// For a recommender, its user.
    pub user: Option<Key>,
    /// What its label is worth.
    pub reward: Option<f64>,
    pub decision: Option<DecisionRecord>,
}

/// The label of a row that waits for it.
pub struct LateLabel {
    pub id: String,
    /// As JSON.
    pub label: String,
}

/// All of it is stored, or none.
#[derive(Default)]
pub struct Change {
    pub entries: Vec<NewEntry>,
    pub outcomes: Vec<LateLabel>,
}

#[derive(Default, Serialize)]
pub struct Receipt {
    /// The rows and outcomes that were new.
    pub accepted: usize,
    /// Of those, the rows that wait for their labels.
    pub waiting: usize,
    /// Those whose ids had come before.
    pub repeated: usize,
    /// The outcomes that came after their wait.
    pub late: usize,
    /// A model that has learned the log up to this number has them all.
    pub last: i64,
}

impl From<LogEntry> for NewEntry {
    fn from(entry: LogEntry) -> Self {
        Self { entry, user: None, reward: None, decision: None }
    }
}

impl From<NewEntry> for Change {
    fn from(entry: NewEntry) -> Self {
        Self { entries: vec![entry], outcomes: Vec::new() }
    }
}
