-- A part of its first record that a run has in common with others. The record has the digest in its place.
CREATE TABLE commons (
    digest TEXT PRIMARY KEY,
    text   TEXT NOT NULL
) STRICT;
ALTER TABLE runs ADD COLUMN common TEXT;
