-- There is one writer at a time, so a change goes straight into its total.
CREATE VIEW totals AS SELECT name, label, amount FROM tallies;
CREATE VIEW tally_changes AS SELECT name, label, amount FROM tallies WHERE 0;
CREATE TRIGGER tally INSTEAD OF INSERT ON tally_changes BEGIN
    INSERT INTO tallies VALUES (NEW.name, NEW.label, NEW.amount)
    ON CONFLICT (name, label) DO UPDATE SET amount = amount + excluded.amount;
END;

CREATE TRIGGER profile_added AFTER INSERT ON profiles BEGIN
    INSERT INTO tally_changes SELECT 'profiles', 'all', 1 WHERE NEW.state IS NOT NULL;
    INSERT INTO search_terms
    SELECT NEW.name, lower(NEW.name) UNION SELECT NEW.name, lower(NEW.account) WHERE NEW.account IS NOT NULL;
END;

CREATE TRIGGER account_changed AFTER UPDATE OF account ON profiles BEGIN
    DELETE FROM search_terms WHERE profile = NEW.name;
    INSERT INTO search_terms
    SELECT NEW.name, lower(NEW.name) UNION SELECT NEW.name, lower(NEW.account) WHERE NEW.account IS NOT NULL;
END;

-- Only the states that can pile up are tallied. Leased profiles are counted when asked; the rest are available.
CREATE TRIGGER profile_moved AFTER UPDATE OF state ON profiles
WHEN OLD.state IS NULL OR OLD.state IN ('resume_pending', 'manual_review')
  OR NEW.state IS NULL OR NEW.state IN ('resume_pending', 'manual_review')
BEGIN
    INSERT INTO tally_changes
    SELECT 'profiles', 'all', (OLD.state IS NULL) - (NEW.state IS NULL)
    UNION ALL SELECT 'profiles', OLD.state, -1 WHERE OLD.state IN ('resume_pending', 'manual_review')
    UNION ALL SELECT 'profiles', NEW.state, 1 WHERE NEW.state IN ('resume_pending', 'manual_review');
END;

-- A commit writes its incident before its events.
CREATE TRIGGER event_noted AFTER INSERT ON events WHEN NEW.kind IN ('decided', 'verdict', 'refused') BEGIN
    INSERT INTO tally_changes SELECT 'refused', '', 1 WHERE NEW.kind = 'refused';

    INSERT INTO tally_changes
    SELECT 'incidents', cause || ' ' || outcome, 1 FROM incidents WHERE id = NEW.incident AND NEW.kind = 'decided';
    INSERT INTO durations
    SELECT 'decision', decided_at - opened_at FROM incidents WHERE id = NEW.incident AND NEW.kind = 'decided';
    INSERT INTO reviews
    SELECT profile, id, decided_at FROM incidents
    WHERE id = NEW.incident AND NEW.kind = 'decided' AND outcome = 'manual_review'
      AND NOT EXISTS (SELECT 1 FROM reviews WHERE profile = NEW.profile);

    INSERT INTO durations SELECT 'review', NEW.at - since FROM reviews WHERE profile = NEW.profile AND NEW.kind = 'verdict';
    DELETE FROM reviews WHERE profile = NEW.profile AND NEW.kind = 'verdict';
END;

CREATE TRIGGER review_opened AFTER INSERT ON reviews BEGIN
    INSERT INTO tally_changes VALUES ('reviews', '', 1);
    INSERT INTO outbox (incident, due_at) VALUES (NEW.incident, 0);
END;

CREATE TRIGGER review_closed AFTER DELETE ON reviews BEGIN
    INSERT INTO tally_changes VALUES ('reviews', '', -1);
    DELETE FROM outbox WHERE incident = OLD.incident;
END;

-- One observation of a histogram.
CREATE VIEW durations AS SELECT name, amount AS seconds FROM tallies WHERE 0;
CREATE TRIGGER observe INSTEAD OF INSERT ON durations BEGIN
    INSERT INTO tally_changes VALUES
        (NEW.name, 'sum', max(NEW.seconds, 0)),
        (NEW.name, coalesce((SELECT CAST(min(bound_s) AS TEXT) FROM buckets WHERE bound_s >= NEW.seconds), '+Inf'), 1);
END;
