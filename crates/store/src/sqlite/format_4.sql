-- The remote agents that a worker's token is for, as a JSON list.
ALTER TABLE tokens ADD COLUMN agents TEXT NOT NULL DEFAULT '[]';
