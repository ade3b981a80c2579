-- A task's own question waits as an approval does. It has no digest, and `sealed` is empty while it waits.
ALTER TABLE approvals ADD COLUMN kind TEXT NOT NULL DEFAULT 'approval';

-- With this, a link opens that one question in place of a live browser.
ALTER TABLE login_links ADD COLUMN question TEXT;
