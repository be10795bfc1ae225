-- A row is a JSON document, and its other columns are what it is found by. Times are milliseconds
-- since 1970. A partial index holds only the rows that are still in play, so that no lookup gets
-- slower as history piles up.

CREATE TABLE endpoints (
    id      TEXT PRIMARY KEY,
    doc     TEXT NOT NULL,
    handle  TEXT AS (doc ->> 'handle') STORED,
    tree    TEXT AS (doc ->> 'tree') STORED,
    parent  TEXT AS (doc ->> 'parent') STORED,
    session TEXT AS (doc ->> 'session') STORED,
    process TEXT AS (doc ->> 'process') STORED,
    token   TEXT AS (doc ->> 'token') STORED,
    resumes TEXT AS (doc ->> 'harness_session') STORED,
    present INTEGER AS (doc ->> 'presence' != 'offline') STORED,
    scoped  INTEGER AS (doc -> 'scope' IS NOT NULL) STORED,
    active  INTEGER AS (max(doc ->> 'seen', doc ->> 'worked', coalesce(doc ->> 'mailed', 0))) STORED
) STRICT;
CREATE UNIQUE INDEX endpoints_by_handle ON endpoints (handle);
CREATE INDEX endpoints_by_tree ON endpoints (tree, active);
CREATE INDEX endpoints_by_activity ON endpoints (active);
CREATE INDEX endpoints_by_parent ON endpoints (parent) WHERE parent IS NOT NULL;
CREATE INDEX endpoints_by_session ON endpoints (session) WHERE session IS NOT NULL;
CREATE INDEX endpoints_by_process ON endpoints (process) WHERE process IS NOT NULL;
CREATE INDEX endpoints_by_token ON endpoints (token) WHERE token IS NOT NULL;
CREATE INDEX endpoints_by_resumes ON endpoints (resumes) WHERE resumes IS NOT NULL;
CREATE INDEX endpoints_present ON endpoints (present) WHERE present;
CREATE INDEX endpoints_scoped ON endpoints (scoped) WHERE scoped;

-- Not derived columns: those would parse the body.
CREATE TABLE messages (
    id      TEXT PRIMARY KEY,
    thread  TEXT NOT NULL,
    sender  TEXT NOT NULL,
    expires INTEGER NOT NULL,
    doc     TEXT NOT NULL
) STRICT;
CREATE INDEX messages_by_tail ON messages (substr(id, -4));
CREATE INDEX messages_by_thread ON messages (thread);
CREATE INDEX messages_by_sender ON messages (sender);
CREATE INDEX messages_by_expiry ON messages (expires);

CREATE TABLE deliveries (
    seq      INTEGER PRIMARY KEY AUTOINCREMENT,
    endpoint TEXT NOT NULL,
    message  TEXT NOT NULL,
    sender   TEXT NOT NULL,
    expires  INTEGER NOT NULL,
    acked    INTEGER,
    -- It is a request without an answer, or was shown in a way that has not settled.
    lingers  INTEGER NOT NULL,
    required INTEGER NOT NULL,
    doc      TEXT NOT NULL
) STRICT;
CREATE INDEX deliveries_by_endpoint ON deliveries (endpoint);
CREATE INDEX deliveries_by_message ON deliveries (message);
CREATE INDEX deliveries_by_end ON deliveries (min(expires, coalesce(acked, expires)));
CREATE INDEX deliveries_unread ON deliveries (endpoint, seq, expires) WHERE acked IS NULL;
CREATE INDEX deliveries_lingering ON deliveries (endpoint) WHERE lingers;
CREATE INDEX deliveries_required ON deliveries (expires) WHERE required;

CREATE TABLE receipts (
    id      TEXT PRIMARY KEY,
    doc     TEXT NOT NULL,
    expires INTEGER AS (doc ->> 'expires') STORED
) STRICT;
CREATE INDEX receipts_by_expiry ON receipts (expires);

CREATE TABLE grants (
    id      TEXT PRIMARY KEY,
    doc     TEXT NOT NULL,
    issuer  TEXT AS (doc ->> 'issuer') STORED,
    name    TEXT AS (doc ->> 'name') STORED,
    under   TEXT AS (doc ->> 'under') STORED,
    spender TEXT AS (doc ->> 'spender') STORED,
    process TEXT AS (doc ->> 'process') STORED,
    expires INTEGER AS (doc ->> 'expires') STORED,
    revoked INTEGER AS (doc ->> 'revoked') STORED,
    -- It is unspent, or its worker has not exited.
    pending INTEGER AS (NOT revoked AND (
        spender IS NULL OR doc ->> '$.spawn.runs' IS 0 OR doc ->> '$.spawn.resumed' IS 1
    )) STORED
) STRICT;
CREATE INDEX grants_by_issuer ON grants (issuer);
CREATE INDEX grants_by_parent ON grants (under);
CREATE INDEX grants_by_spender ON grants (spender);
CREATE INDEX grants_pending ON grants (process) WHERE pending;
CREATE INDEX grants_pending_by_name ON grants (name) WHERE pending;

CREATE TABLE groups (
    id   TEXT PRIMARY KEY,
    doc  TEXT NOT NULL,
    name TEXT AS (doc ->> 'name') STORED UNIQUE
) STRICT;

CREATE TABLE holds (
    id     TEXT PRIMARY KEY,
    doc    TEXT NOT NULL,
    state  TEXT AS (doc ->> 'state') STORED,
    sender TEXT AS (doc ->> 'sender') STORED,
    until  INTEGER AS (doc ->> 'until') STORED
) STRICT;
CREATE INDEX holds_by_state ON holds (state, sender);
CREATE INDEX holds_by_end ON holds (until);

-- The events that rate limits count, numbered under each key.
CREATE TABLE ticks (
    key    TEXT NOT NULL,
    number INTEGER NOT NULL,
    at     INTEGER NOT NULL,
    until  INTEGER NOT NULL,
    mark   TEXT NOT NULL,
    PRIMARY KEY (key, number)
) STRICT, WITHOUT ROWID;

CREATE TABLE turns (
    id       INTEGER PRIMARY KEY,
    doc      TEXT NOT NULL,
    endpoint TEXT AS (doc ->> 'endpoint') STORED
) STRICT;
CREATE INDEX turns_by_endpoint ON turns (endpoint);

CREATE TABLE activity (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    doc      TEXT NOT NULL,
    endpoint TEXT AS (doc ->> 'endpoint') STORED
) STRICT;
CREATE INDEX activity_by_endpoint ON activity (endpoint);

CREATE TABLE audit (
    id     INTEGER PRIMARY KEY,
    at     INTEGER NOT NULL,
    event  TEXT NOT NULL,
    peeked TEXT,
    doc    TEXT NOT NULL
) STRICT;
CREATE INDEX audit_of_peeks ON audit (peeked) WHERE peeked IS NOT NULL;

-- What each recent policy's `group:` selectors were bound to when it was first loaded.
CREATE TABLE policies (
    id  TEXT PRIMARY KEY,
    doc TEXT NOT NULL
) STRICT;

-- For a hub, and for a broker that is linked to one. An endpoint of another machine has a `/` in
-- its handle.

CREATE INDEX endpoints_afar ON endpoints (handle) WHERE instr(handle, '/');
CREATE INDEX endpoints_by_above ON endpoints (doc ->> 'above') WHERE doc ->> 'above' NOT NULL;
CREATE INDEX deliveries_queued ON deliveries (doc ->> 'machine', seq)
    WHERE acked IS NULL AND doc ->> 'machine' NOT NULL;

-- What there are few of: credentials, machines, contacts, sessions, parcels and settings.
CREATE TABLE records (
    kind TEXT NOT NULL,
    id   TEXT NOT NULL,
    doc  TEXT NOT NULL,
    PRIMARY KEY (kind, id)
) STRICT, WITHOUT ROWID;
