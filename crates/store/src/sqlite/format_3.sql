-- Set while an unfinished run has a note that no owner has acted on.
ALTER TABLE runs ADD COLUMN has_news INTEGER NOT NULL DEFAULT 0;
CREATE INDEX runs_with_news ON runs (swarm) WHERE has_news;
CREATE INDEX runs_by_swarm ON runs (swarm);

-- One for each trigger of each swarm. `depth` counts its events that have no run yet.
CREATE TABLE queues (
    number  INTEGER PRIMARY KEY,
    swarm   TEXT NOT NULL,
    trigger TEXT NOT NULL,
    depth   INTEGER NOT NULL,
    source  TEXT,
    cursor  INTEGER,
    UNIQUE (swarm, trigger)
) STRICT;

-- An event is here until its run ends. Of those with one key, only the oldest is ever ready.
CREATE TABLE events (
    number   INTEGER PRIMARY KEY AUTOINCREMENT,
    queue    INTEGER NOT NULL,
    id       TEXT NOT NULL,
    key      TEXT,
    priority INTEGER NOT NULL,
    is_ready INTEGER NOT NULL,
    run      INTEGER,
    at       INTEGER NOT NULL,
    private  TEXT,
    data     TEXT NOT NULL
) STRICT;
CREATE INDEX events_ready ON events (queue, priority DESC, number) WHERE is_ready;
CREATE INDEX events_by_key ON events (queue, key) WHERE key IS NOT NULL;
CREATE INDEX events_by_run ON events (run) WHERE run IS NOT NULL;

-- Its id is here until its run is pruned.
CREATE TABLE seen (
    queue INTEGER NOT NULL,
    id    TEXT NOT NULL,
    run   INTEGER,
    PRIMARY KEY (queue, id)
) STRICT, WITHOUT ROWID;
CREATE INDEX seen_by_run ON seen (run) WHERE run IS NOT NULL;

CREATE TABLE servers (
    swarm TEXT NOT NULL,
    owner TEXT NOT NULL,
    PRIMARY KEY (swarm, owner)
) STRICT, WITHOUT ROWID;

CREATE TABLE tokens (
    name    TEXT PRIMARY KEY,
    hash    TEXT NOT NULL UNIQUE,
    roles   TEXT NOT NULL,
    created INTEGER NOT NULL,
    expires INTEGER
) STRICT;
