-- Set while the run may have an open question. Its next commit says whether it has.
ALTER TABLE runs ADD COLUMN is_asking INTEGER NOT NULL DEFAULT 0;
UPDATE runs SET is_asking = 1 WHERE status IN ('running', 'waiting', 'interrupted');
CREATE INDEX runs_asking ON runs (number) WHERE is_asking;

-- The name of the run's thread, until the run ends.
ALTER TABLE runs ADD COLUMN thread TEXT;
CREATE INDEX runs_by_thread ON runs (thread, number) WHERE thread IS NOT NULL;

-- `hops` counts the runs that set each other off on the way to a change or an event.
-- `is_redacted` is set where a value holds something that its run's `redact` covers.
ALTER TABLE changes ADD COLUMN hops INTEGER NOT NULL DEFAULT 0;
ALTER TABLE changes ADD COLUMN is_redacted INTEGER NOT NULL DEFAULT 0;
ALTER TABLE events ADD COLUMN hops INTEGER NOT NULL DEFAULT 0;
ALTER TABLE events ADD COLUMN is_redacted INTEGER NOT NULL DEFAULT 0;

-- The id of the run in which the event failed along with others. That run is not pruned meanwhile.
ALTER TABLE events ADD COLUMN failed_batch TEXT;
CREATE INDEX events_retried ON events (failed_batch) WHERE failed_batch IS NOT NULL;

-- `digest` is that of the event's data. `may_repeat` is set once its batch has failed.
ALTER TABLE seen ADD COLUMN digest TEXT;
ALTER TABLE seen ADD COLUMN may_repeat INTEGER NOT NULL DEFAULT 0;
