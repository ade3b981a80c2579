-- What the console, the metrics and the webhook need. Triggers keep it in step, in the commit that causes
-- each change. None of them does any work for a plain acquire or release.

-- Secrets are stored as their SHA-256.
CREATE TABLE access_tokens (
    name       TEXT PRIMARY KEY,
    role       TEXT NOT NULL CHECK (role IN ('viewer', 'reviewer', 'admin')),
    digest     TEXT NOT NULL UNIQUE,
    created_at DOUBLE PRECISION NOT NULL
);

-- What stands in for a token in a browser. Each dies with its token.
CREATE TABLE passes (
    digest     TEXT PRIMARY KEY,
    kind       TEXT NOT NULL CHECK (kind IN ('cookie', 'link')),
    token      TEXT NOT NULL,  -- its digest
    expires_at DOUBLE PRECISION NOT NULL
);

-- Open reviews. One stays open while a person has the profile, although its state is then 'held'.
CREATE TABLE reviews (
    profile  TEXT PRIMARY KEY,
    incident TEXT NOT NULL,
    since    DOUBLE PRECISION NOT NULL
);
CREATE INDEX reviews_by_age ON reviews (since, profile);

-- Open reviews that the webhook has not been told of.
CREATE TABLE outbox (
    incident TEXT PRIMARY KEY,
    due_at   DOUBLE PRECISION,  -- NULL once the attempts are used up
    attempts INTEGER NOT NULL DEFAULT 0,
    sender   TEXT               -- random for each attempt: it tells a sender that the attempt is its own
);
CREATE INDEX outbox_due ON outbox (due_at) WHERE due_at IS NOT NULL;

-- Running totals, which outlive the events that they count. Write to `tally_changes`; read `totals`.
CREATE TABLE tallies (
    name   TEXT NOT NULL,
    label  TEXT NOT NULL,
    amount DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (name, label)
) /* clustered */;

CREATE TABLE buckets (bound_s INTEGER PRIMARY KEY);
INSERT INTO buckets VALUES (1), (2), (5), (15), (30), (60), (300), (900), (3600), (14400), (86400);

-- Names and accounts in lower case. An index on `profiles` itself would be rewritten by every lease.
CREATE TABLE search_terms (
    profile TEXT NOT NULL,
    term    TEXT NOT NULL,
    PRIMARY KEY (profile, term)
) /* clustered */;
CREATE INDEX search_terms_in_order ON search_terms (term, profile);

CREATE INDEX incidents_by_age ON incidents (opened_at);

INSERT INTO search_terms
SELECT name, lower(name) FROM profiles UNION SELECT name, lower(account) FROM profiles WHERE account IS NOT NULL;

INSERT INTO reviews
SELECT name, incident, decided_at FROM profiles JOIN incidents ON incidents.id = profiles.incident
WHERE state = 'manual_review' OR (state = 'held' AND profiles.body LIKE '%"review":"%');

INSERT INTO tallies
SELECT 'profiles', 'all', count(state) FROM profiles
UNION ALL SELECT 'profiles', state, count(*) FROM profiles
          WHERE state IN ('resume_pending', 'manual_review') GROUP BY state
UNION ALL SELECT 'reviews', '', count(*) FROM reviews;
