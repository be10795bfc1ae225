-- Times are microseconds since 1970.

CREATE TABLE runs (
    number      INTEGER PRIMARY KEY AUTOINCREMENT,
    id          TEXT NOT NULL UNIQUE,
    swarm       TEXT NOT NULL,
    status      TEXT NOT NULL,
    started     INTEGER NOT NULL,
    updated     INTEGER NOT NULL,
    epoch       INTEGER NOT NULL,
    owner       TEXT,
    lease_until INTEGER
) STRICT;
CREATE INDEX runs_by_owner ON runs (owner) WHERE owner IS NOT NULL;
CREATE INDEX runs_by_status ON runs (status);

-- `position` is the run's number in the high 32 bits and the record's in the low. A run's records
-- lie together and need no index, so most commits write one page.
CREATE TABLE journal (
    position INTEGER PRIMARY KEY,
    packed   INTEGER NOT NULL,
    record   TEXT NOT NULL
) STRICT;

-- The large parts of packed records.
CREATE TABLE blobs (
    run   INTEGER NOT NULL,
    hash  TEXT NOT NULL,
    value TEXT NOT NULL,
    UNIQUE (run, hash)
) STRICT;

CREATE TABLE notes (
    run    INTEGER NOT NULL,
    number INTEGER NOT NULL,
    topic  TEXT NOT NULL,
    body   TEXT NOT NULL,
    UNIQUE (run, number),
    UNIQUE (run, topic)
) STRICT;

CREATE TABLE changes (
    space    TEXT NOT NULL,
    position INTEGER NOT NULL,
    key      TEXT NOT NULL,
    version  INTEGER NOT NULL,
    writer   TEXT NOT NULL,
    at       INTEGER NOT NULL,
    op_id    TEXT,
    -- No less than the size of the list that this change leaves; null if it leaves no list.
    list_bytes INTEGER,
    change   TEXT NOT NULL,
    UNIQUE (space, position)
) STRICT;
CREATE INDEX changes_by_key ON changes (space, key, position);
CREATE UNIQUE INDEX changes_by_op ON changes (space, op_id) WHERE op_id IS NOT NULL;

-- A key's value as of the change at `position`. The changes after that are all appends.
CREATE TABLE snapshots (
    space    TEXT NOT NULL,
    key      TEXT NOT NULL,
    position INTEGER NOT NULL,
    version  INTEGER NOT NULL,
    value    TEXT NOT NULL,
    UNIQUE (space, key)
) STRICT;

CREATE TABLE cache (
    space TEXT NOT NULL,
    name  TEXT NOT NULL,
    at    INTEGER NOT NULL,
    value TEXT NOT NULL,
    UNIQUE (space, name)
) STRICT;
