-- When a waiting run has to go on even if nothing comes: a sleep ends, or a wait times out.
ALTER TABLE runs ADD COLUMN due INTEGER;
CREATE INDEX runs_due ON runs (swarm, due) WHERE due IS NOT NULL;

-- How many questions the run has asked, and how many of those a server has announced.
ALTER TABLE runs ADD COLUMN asked INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN announced INTEGER NOT NULL DEFAULT 0;
CREATE INDEX runs_unannounced ON runs (swarm, number) WHERE is_asking AND asked > announced;

-- The tasks that wait for a trigger's next event with a key, oldest first. One that gets its event
-- leaves this table in the transaction that makes the event a note for its run.
CREATE TABLE waits (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    queue  INTEGER NOT NULL,
    key    TEXT NOT NULL,
    run    INTEGER NOT NULL,
    token  TEXT NOT NULL,
    until  INTEGER,
    UNIQUE (run, token)
) STRICT;
CREATE INDEX waits_by_key ON waits (queue, key);
