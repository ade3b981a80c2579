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

-- A task may finish 10,000 steps, and its row is rewritten by every mark. That holds only those since these.
CREATE TABLE earlier_steps (
    task   TEXT PRIMARY KEY,
    digest TEXT NOT NULL,
    data   TEXT NOT NULL
);

-- When a task ended, for as long as it has a large checkpoint. Earlier formats say only when it began.
ALTER TABLE tasks ADD COLUMN spare_since DOUBLE PRECISION;
UPDATE tasks SET spare_since = claimed_at
WHERE named = 1 AND (body LIKE '%"status":"done"%' OR body LIKE '%"status":"cancelled"%')
    AND (id IN (SELECT task FROM checkpoints WHERE length(data) > 1000) OR length(body) > 1000);
CREATE INDEX tasks_with_spare_data ON tasks (profile, spare_since) WHERE spare_since IS NOT NULL;
