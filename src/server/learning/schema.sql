-- Format 1 of the log. docs/format.md describes it, and `manyhot export` reads it.
CREATE TABLE facts (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
INSERT INTO facts VALUES ('log', lower(hex(randomblob(8)))), ('refit', 0);

CREATE TABLE events (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT NOT NULL,
    id TEXT,
    received REAL NOT NULL,
    model TEXT,
    fields TEXT,
    settled INTEGER
);
CREATE INDEX events_by_id ON events (id) WHERE id IS NOT NULL;
CREATE INDEX events_by_settled ON events (settled) WHERE settled IS NOT NULL;
CREATE INDEX events_to_forget ON events (number) WHERE kind = 'forget';

CREATE TABLE decisions (
    number INTEGER PRIMARY KEY,
    context TEXT NOT NULL,
    candidates TEXT NOT NULL,
    chosen INTEGER NOT NULL,
    propensity REAL NOT NULL
);

CREATE TABLE batches (model TEXT, last INTEGER, refused TEXT NOT NULL, PRIMARY KEY (model, last)) WITHOUT ROWID;
CREATE TABLE bases (model TEXT, checksum TEXT, seen INTEGER NOT NULL, PRIMARY KEY (model, checksum)) WITHOUT ROWID;

-- The letters "mhot".
PRAGMA application_id = 1835560820;
PRAGMA user_version = 1;
