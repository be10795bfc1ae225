-- These columns mean what they do in SQLite's format 6.

ALTER TABLE runs ADD is_asking boolean NOT NULL DEFAULT false, ADD thread text COLLATE "C";
UPDATE runs SET is_asking = true WHERE status IN ('running', 'waiting', 'interrupted');
CREATE INDEX runs_asking ON runs (number) WHERE is_asking;
CREATE INDEX runs_by_thread ON runs (thread, number) WHERE thread NOTNULL;

ALTER TABLE changes ADD hops bigint NOT NULL DEFAULT 0, ADD is_redacted boolean NOT NULL DEFAULT false;
ALTER TABLE events ADD hops bigint NOT NULL DEFAULT 0, ADD is_redacted boolean NOT NULL DEFAULT false,
    ADD failed_batch text COLLATE "C";
CREATE INDEX events_retried ON events (failed_batch) WHERE failed_batch NOTNULL;
ALTER TABLE seen ADD digest text, ADD may_repeat boolean NOT NULL DEFAULT false;
