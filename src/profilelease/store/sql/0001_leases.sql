-- Each `body` is a record of core/records.py as JSON. The other columns repeat the parts of it that
-- indexes and constraints need. This file is for both databases; its triggers are in one file for each.

CREATE TABLE facts (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

-- A profile's lease is part of its row, so it cannot have two.
CREATE TABLE profiles (
    name      TEXT PRIMARY KEY,
    version   BIGINT NOT NULL,
    token     BIGINT NOT NULL,
    state     TEXT CHECK (state IN ('available', 'held', 'suspected_stale', 'quarantined', 'inspected',
                                    'resume_pending', 'manual_review')),  -- NULL once removed
    directory TEXT UNIQUE,
    account   TEXT UNIQUE,
    task      TEXT,
    incident  TEXT,
    host      TEXT,              -- of the lease
    due_at    DOUBLE PRECISION,  -- NULL when time alone changes nothing
    body      TEXT NOT NULL
);
CREATE INDEX profiles_by_state ON profiles (state, name);
CREATE INDEX profiles_due ON profiles (due_at) WHERE due_at IS NOT NULL;

CREATE TABLE tags (
    profile    TEXT NOT NULL,
    tag        TEXT NOT NULL,
    host       TEXT,              -- where its newest files are
    free_since DOUBLE PRECISION,  -- NULL unless it can be granted
    PRIMARY KEY (profile, tag)
) /* clustered */;
CREATE INDEX tags_members ON tags (tag, profile);
CREATE INDEX tags_free ON tags (tag, free_since) WHERE free_since IS NOT NULL;
CREATE INDEX tags_free_on_host ON tags (tag, host, free_since) WHERE free_since IS NOT NULL;

-- The primary key is the claim: a task has one profile.
CREATE TABLE tasks (
    id         TEXT PRIMARY KEY,
    profile    TEXT NOT NULL,
    named      INTEGER NOT NULL,
    claimed_at DOUBLE PRECISION NOT NULL,
    body       TEXT NOT NULL
);
CREATE INDEX tasks_by_profile ON tasks (profile, claimed_at);

CREATE TABLE incidents (
    id         TEXT PRIMARY KEY,
    profile    TEXT NOT NULL,
    token      BIGINT NOT NULL,
    cause      TEXT NOT NULL,
    outcome    TEXT,
    opened_at  DOUBLE PRECISION NOT NULL,
    decided_at DOUBLE PRECISION,
    body       TEXT NOT NULL
);
CREATE INDEX incidents_by_profile ON incidents (profile, token);

CREATE TABLE events (
    profile  TEXT NOT NULL,
    version  BIGINT NOT NULL,   -- of the profile, as this event's commit left it
    ordinal  INTEGER NOT NULL,  -- within that commit
    stamp    BIGINT NOT NULL,   -- random for each commit: it settles one whose reply was lost
    at       DOUBLE PRECISION NOT NULL,
    kind     TEXT NOT NULL,
    incident TEXT,
    body     TEXT NOT NULL,
    PRIMARY KEY (profile, version, ordinal)
) /* clustered */;
CREATE UNIQUE INDEX one_decision_per_incident ON events (incident) WHERE kind = 'decided';

CREATE TABLE snapshots (
    profile TEXT NOT NULL,
    version BIGINT NOT NULL,
    body    TEXT NOT NULL,
    PRIMARY KEY (profile, version)
) /* clustered */;

CREATE TABLE jars (
    profile TEXT PRIMARY KEY,
    sealed  BYTEA NOT NULL
);

CREATE TABLE screenshots (
    profile TEXT NOT NULL,
    token   BIGINT NOT NULL,
    sealed  BYTEA NOT NULL,
    PRIMARY KEY (profile, token)
);

CREATE TABLE rules (
    profile TEXT NOT NULL,  -- '' for every profile
    pattern TEXT NOT NULL,
    risk    TEXT NOT NULL CHECK (risk IN ('harmless', 'sensitive')),
    PRIMARY KEY (profile, pattern)
);

CREATE TABLE waiters (
    id         TEXT PRIMARY KEY,
    wants      TEXT NOT NULL,  -- 'profile:NAME' or 'tag:TAG'
    since      DOUBLE PRECISION NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL,
    process    TEXT NOT NULL
);
CREATE INDEX waiters_in_line ON waiters (wants, since);
