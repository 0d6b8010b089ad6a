//! The log of events, in SQLite. All of the server's SQL is here.

use std::path::Path;
use std::time::Duration;

use rusqlite::types::{FromSql, ValueRef};
use rusqlite::{Connection, ErrorCode, OptionalExtension, Params, Row, params};

use crate::error::{Error, Result, ensure, invalid};

const FORMAT: i64 = 1;
const APPLICATION: i64 = 0x6d68_6f74;
/// The wait for another program that has the log open, such as an export.
const BUSY: Duration = Duration::from_secs(1);
/// The bytes of the events that are read at once.
const READ_BYTES: usize = 32 << 20;
/// The oldest events that one commit may drop. More would keep writers waiting longer.
const DROPPED_AT_ONCE: i64 = 5000;

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => {
                invalid!("the log is damaged: {error}")
            }
            _ => Self::Io(std::io::Error::other(error)),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum EntryKind {
    /// A row to learn.
    Row,
    /// A row whose label is yet to come. A later entry of the same id settles it.
    Waiting,
    /// The end of a wait: the row with a "no", or nothing where the model has none.
    Expired,
    /// The body of a request to `/forget`.
    Forget,
}

impl EntryKind {
    fn name(self) -> &'static str {
        match self {
            Self::Row => "row",
            Self::Waiting => "waiting",
            Self::Expired => "expired",
            Self::Forget => "forget",
        }
    }
}

impl FromSql for EntryKind {
    fn column_result(value: ValueRef) -> rusqlite::types::FromSqlResult<Self> {
        let mut kinds = [Self::Row, Self::Waiting, Self::Expired, Self::Forget].into_iter();
        kinds.find(|kind| value.as_str() == Ok(kind.name())).ok_or(rusqlite::types::FromSqlError::InvalidType)
    }
}

#[derive(Clone)]
pub struct LogEntry {
    /// 0 until it is appended.
    pub number: i64,
    pub kind: EntryKind,
    pub id: Option<String>,
    /// The model that answers its user.
    pub model: Option<String>,
    /// A JSON object.
    pub fields: Option<String>,
}

impl LogEntry {
    fn read(row: &Row) -> rusqlite::Result<Self> {
        let (number, kind, id, model, fields) = row.try_into()?;
        Ok(Self { number, kind, id, model, fields })
    }

    /// The row that it teaches a model, if any.
    pub fn row(&self) -> Option<&str> {
        self.fields.as_deref().filter(|_| matches!(self.kind, EntryKind::Row | EntryKind::Expired))
    }
}

/// What is kept of a choice, beside the row that waits for its outcome.
pub struct DecisionRecord {
    pub context: String,
    pub candidates: String,
    pub chosen: usize,
    pub propensity: f64,
}

/// The end of the events that a model learned in one call.
pub struct BatchCut {
    pub last: i64,
    /// Those of them that it could not learn.
    pub refused: Vec<i64>,
}

pub fn seconds_since_1970() -> f64 {
    jiff::Timestamp::now().as_duration().as_secs_f64()
}

/// One connection to the log.
pub struct EventLog(Connection);

impl EventLog {
    pub fn open(path: &Path) -> Result<Self> {
        // A relative path might be taken for a URI.
        let log = Self(Connection::open(std::path::absolute(path)?)?);
        log.0.busy_timeout(BUSY)?;
        log.0.set_prepared_statement_cache_capacity(32);
        let is_new = log.one::<i64>("SELECT count(*) FROM sqlite_schema", [])? == 0;
        let format: i64 = log.one("PRAGMA user_version", [])?;
        ensure!(
            is_new || log.one::<i64>("PRAGMA application_id", [])? == APPLICATION,
            "its log is the database of another program; name another folder"
        );
        ensure!(
            format <= FORMAT,
            "its log has format {format}, and this release reads {FORMAT}; upgrade manyhot"
        );
        // With FULL, a commit is on the disk before it returns.
        log.0.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
            PRAGMA journal_size_limit = 16777216",
        )?;
        if is_new {
            log.transaction(|| Ok(log.0.execute_batch(include_str!("schema.sql"))?))?;
        }
        Ok(log)
    }

    fn run(&self, sql: &str, values: impl Params) -> Result<usize> {
        Ok(self.0.prepare_cached(sql)?.execute(values)?)
    }

    fn first<T: FromSql>(&self, sql: &str, values: impl Params) -> Result<Option<T>> {
        Ok(self.0.prepare_cached(sql)?.query_row(values, |row| row.get(0)).optional()?)
    }

    fn one<T: FromSql>(&self, sql: &str, values: impl Params) -> Result<T> {
        self.first(sql, values)?.ok_or_else(|| invalid!("the log is damaged: a fact is missing"))
    }

    /// The events that meet a condition, until they have so many bytes.
    fn select(&self, condition: &str, values: impl Params, most_bytes: usize) -> Result<Vec<LogEntry>> {
        let sql = format!("SELECT number, kind, id, model, fields FROM events WHERE {condition}");
        let mut statement = self.0.prepare_cached(&sql)?;
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for entry in statement.query_map(values, LogEntry::read)? {
            let entry = entry?;
            bytes += entry.fields.as_ref().map_or(0, String::len);
            entries.push(entry);
            if bytes >= most_bytes {
                break;
            }
        }
        Ok(entries)
    }

    /// All of `work` is committed, or none.
    pub fn transaction<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.run("BEGIN IMMEDIATE", [])?;
        let outcome = work().and_then(|value| self.run("COMMIT", []).map(|_| value));
        // After some errors SQLite has rolled back by itself.
        if !self.0.is_autocommit() {
            self.run("ROLLBACK", [])?;
        }
        outcome
    }

    /// Within a transaction: undoes `work` alone, if that fails.
    pub fn savepoint<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.run("SAVEPOINT request", [])?;
        let outcome = work();
        if !self.0.is_autocommit() {
            outcome.is_err().then(|| self.run("ROLLBACK TO request", [])).transpose()?;
            self.run("RELEASE request", [])?;
        }
        outcome
    }

    pub fn id(&self) -> Result<String> {
        self.one("SELECT value FROM facts WHERE name = 'log'", [])
    }

    /// The highest number that an event has ever had.
    pub fn last(&self) -> Result<i64> {
        Ok(self.first("SELECT seq FROM sqlite_sequence WHERE name = 'events'", [])?.unwrap_or(0))
    }

    /// The highest number that has been dropped for its age.
    pub fn dropped(&self) -> Result<i64> {
        Ok(self.first("SELECT value FROM facts WHERE name = 'dropped'", [])?.unwrap_or(0))
    }

    /// Gives it its number.
    pub fn append(&self, entry: &mut LogEntry, now: f64) -> Result<()> {
        let settled = (entry.kind == EntryKind::Waiting).then_some(0);
        self.run(
            "INSERT INTO events (kind, id, received, model, fields, settled) VALUES (?, ?, ?, ?, ?, ?)",
            params![entry.kind.name(), entry.id, now, entry.model, entry.fields, settled],
        )?;
        entry.number = self.0.last_insert_rowid();
        Ok(())
    }

    /// Appends the entry that ends the wait of the one with the number `waiting`.
    pub fn settle(&self, waiting: i64, entry: &mut LogEntry, now: f64) -> Result<()> {
        self.append(entry, now)?;
        self.run("UPDATE events SET settled = ? WHERE number = ?", [entry.number, waiting]).map(drop)
    }

    pub fn add_decision(&self, number: i64, decision: &DecisionRecord) -> Result<()> {
        let DecisionRecord { context, candidates, chosen, propensity } = decision;
        let values = params![number, context, candidates, *chosen as i64, propensity];
        self.run("INSERT INTO decisions VALUES (?, ?, ?, ?, ?)", values).map(drop)
    }

    pub fn latest_of(&self, id: &str) -> Result<Option<LogEntry>> {
        Ok(self.select("id = ? ORDER BY number DESC LIMIT 1", [id], READ_BYTES)?.pop())
    }

    pub fn latest_row(&self) -> Result<Option<LogEntry>> {
        Ok(self.select("kind = 'row' ORDER BY number DESC LIMIT 1", [], READ_BYTES)?.pop())
    }

    /// The first of the events after one number, and up to another.
    pub fn between(&self, after: i64, last: i64, most: i64) -> Result<Vec<LogEntry>> {
        self.select("number > ? AND number <= ? ORDER BY number LIMIT ?", [after, last, most], READ_BYTES)
    }

    /// The rows that waited for their labels when the log ended at a number.
    pub fn waiting_at(&self, last: i64) -> Result<Vec<LogEntry>> {
        // The plus keeps SQLite from reading the whole log by its numbers.
        self.select("(settled = 0 OR settled > ?1) AND +number <= ?1 ORDER BY +number", [last], usize::MAX)
    }

    /// The first of the rows that have waited since before a time.
    pub fn overdue(&self, before: f64, most: i64) -> Result<Vec<LogEntry>> {
        let oldest = "SELECT number FROM events WHERE settled = 0 ORDER BY number LIMIT ?";
        let condition = format!("number IN ({oldest}) AND received < ? ORDER BY number");
        self.select(&condition, params![most, before], READ_BYTES)
    }

    /// The requests to forget that are not finished.
    pub fn forgettings(&self) -> Result<Vec<LogEntry>> {
        self.select("kind = 'forget' ORDER BY number", [], usize::MAX)
    }

    pub fn delete(&self, numbers: &[i64]) -> Result<()> {
        numbers
            .iter()
            .try_for_each(|number| self.run("DELETE FROM events WHERE number = ?", [number]).map(drop))
    }

    pub fn blank(&self, number: i64) -> Result<()> {
        self.run("UPDATE events SET fields = NULL WHERE number = ?", [number]).map(drop)
    }

    fn empty_write_ahead_log(&self) -> Result<()> {
        match self.one("PRAGMA wal_checkpoint(TRUNCATE)", [])? {
            true => Err(std::io::Error::other("another program is reading the log").into()),
            false => Ok(()),
        }
    }

    /// Rewrites the file and empties its write-ahead log, so that no byte is left of what was deleted.
    pub fn scrub(&self) -> Result<()> {
        // While a reader blocks this, each rewrite would only add to that log.
        self.empty_write_ahead_log()?;
        self.0.execute_batch("VACUUM")?;
        self.empty_write_ahead_log()
    }

    /// Drops some of the events from before a time that the models up to `saved` no longer need. Tells whether
    /// there may be more.
    pub fn drop_old(&self, before: f64, saved: i64) -> Result<bool> {
        let first_kept: Option<i64> = self.first(
            "SELECT number FROM (SELECT * FROM events ORDER BY number LIMIT ?3)
            WHERE received >= ?1 OR number > ?2 OR kind = 'forget' OR settled = 0 OR settled > ?2 LIMIT 1",
            params![before, saved, DROPPED_AT_ONCE],
        )?;
        let last: Option<i64> = self.one(
            "SELECT max(number) FROM (SELECT number FROM events WHERE number < ? ORDER BY number LIMIT ?)",
            [first_kept.unwrap_or(i64::MAX), DROPPED_AT_ONCE],
        )?;
        let Some(last) = last else { return Ok(false) };
        self.run("DELETE FROM events WHERE number <= ?", [last])?;
        self.run("DELETE FROM decisions WHERE number <= ?", [last])?;
        self.run("DELETE FROM batches WHERE model IN (SELECT model FROM bases) AND last <= ?", [last])?;
        self.run("REPLACE INTO facts VALUES ('dropped', ?)", [last])?;
        Ok(first_kept.is_none())
    }

    /// Where a model's first batch after an event ended, if that is on record.
    pub fn cut_after(&self, model: &str, event: i64) -> Result<Option<i64>> {
        self.one("SELECT min(last) FROM batches WHERE model = ? AND last > ?", params![model, event])
    }

    pub fn add_cut(&self, model: &str, cut: &BatchCut) -> Result<()> {
        let refused = serde_json::json!(cut.refused).to_string();
        self.run("REPLACE INTO batches VALUES (?, ?, ?)", params![model, cut.last, refused]).map(drop)
    }

    /// The last event that a user's file has seen: as when it was first served, or else that of the last export
    /// for a refit.
    pub fn seen_by(&self, model: &str, checksum: &str) -> Result<i64> {
        let known =
            self.first("SELECT seen FROM bases WHERE model = ? AND checksum = ?", [model, checksum])?;
        known.map_or_else(|| self.one("SELECT value FROM facts WHERE name = 'refit'", []), Ok)
    }

    /// Notes that a model begins anew from a user's file.
    pub fn begin(&self, model: &str, checksum: &str, seen: i64) -> Result<()> {
        self.run("REPLACE INTO bases VALUES (?, ?, ?)", params![model, checksum, seen])?;
        self.run("REPLACE INTO facts VALUES ('seen:' || ?, ?)", params![model, seen])?;
        self.run("DELETE FROM batches WHERE model = ?", [model]).map(drop)
    }
}
