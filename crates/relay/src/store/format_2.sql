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
