-- A task's own question waits as an approval does. It has no digest, and `sealed` is empty while it waits.
ALTER TABLE approvals ADD COLUMN kind TEXT NOT NULL DEFAULT 'approval';

-- With this, a link opens that one question in place of a live browser.
ALTER TABLE login_links ADD COLUMN question TEXT;

-- What became of the console's forms, for whichever server gets the next request. The first three are keyed digests.
CREATE TABLE form_results (
    id         TEXT PRIMARY KEY,
    person     TEXT NOT NULL,
    data_page  TEXT NOT NULL,  -- empty unless the result has data for its page to show
    expires_at DOUBLE PRECISION NOT NULL,
    sealed     BYTEA NOT NULL
);
CREATE INDEX form_results_by_person ON form_results (person, expires_at);
