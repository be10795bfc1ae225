-- The path by which the key, as this change leaves it, derives from a private agent.
ALTER TABLE changes ADD COLUMN private TEXT;
ALTER TABLE cache ADD COLUMN private TEXT;

-- One row for each version of an entry.
CREATE TABLE memories (
    number     INTEGER PRIMARY KEY AUTOINCREMENT,
    id         TEXT NOT NULL,
    version    INTEGER NOT NULL,
    is_current INTEGER NOT NULL,
    scope      TEXT NOT NULL,
    key        TEXT,
    digest     TEXT NOT NULL,
    tags       TEXT NOT NULL,
    source     TEXT NOT NULL,
    private    TEXT,
    at         INTEGER NOT NULL,
    expires    INTEGER,
    UNIQUE (id, version)
) STRICT;
CREATE INDEX memories_by_scope ON memories (scope);
CREATE INDEX memories_by_expiry ON memories (expires) WHERE expires IS NOT NULL;

-- A version's passages are numbered in their order.
CREATE TABLE passages (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    memory INTEGER NOT NULL,
    part   INTEGER NOT NULL,
    hash   TEXT NOT NULL,
    text   TEXT NOT NULL
) STRICT;
CREATE INDEX passages_by_memory ON passages (memory, part, hash);
CREATE INDEX passages_by_hash ON passages (hash);

-- The passages of current versions, by their numbers.
CREATE VIRTUAL TABLE words USING fts5 (terms, tokenize = 'porter unicode61 remove_diacritics 2');

-- Vectors are little-endian 32-bit floats, of length 1.
CREATE TABLE embedders (
    number INTEGER PRIMARY KEY,
    probe  BLOB NOT NULL
) STRICT;

CREATE TABLE vectors (
    hash     TEXT NOT NULL,
    embedder INTEGER NOT NULL,
    vector   BLOB NOT NULL,
    UNIQUE (hash, embedder)
) STRICT;

-- The runs whose journals may hold an entry's text.
CREATE TABLE holders (
    id  TEXT NOT NULL,
    run INTEGER NOT NULL,
    PRIMARY KEY (id, run)
) STRICT, WITHOUT ROWID;
CREATE INDEX holders_by_run ON holders (run);
