-- Writers only append here, so they share no row and cannot wait for each other.
CREATE TABLE tally_changes (
    name   TEXT NOT NULL,
    label  TEXT NOT NULL,
    amount DOUBLE PRECISION NOT NULL
);
CREATE VIEW totals AS
SELECT name, label, sum(amount) AS amount FROM (TABLE tallies UNION ALL TABLE tally_changes) AS every
GROUP BY name, label;

-- Readers move the changes into the totals. One at a time does, and the others do not wait for it.
CREATE FUNCTION fold_tallies() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    IF pg_try_advisory_xact_lock('tallies'::regclass::oid::bigint) THEN
        WITH moved AS (DELETE FROM tally_changes RETURNING *)
        INSERT INTO tallies SELECT name, label, sum(amount) FROM moved GROUP BY name, label
        ON CONFLICT (name, label) DO UPDATE SET amount = tallies.amount + excluded.amount;
    END IF;
END $$;

-- One observation of a histogram.
CREATE FUNCTION observe(histogram TEXT, seconds DOUBLE PRECISION) RETURNS void LANGUAGE sql AS $$
    INSERT INTO tally_changes VALUES
        (histogram, 'sum', greatest(seconds, 0)),
        (histogram, coalesce((SELECT min(bound_s)::text FROM buckets WHERE bound_s >= seconds), '+Inf'), 1)
$$;

CREATE FUNCTION index_profile() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF TG_OP = 'UPDATE' THEN
        DELETE FROM search_terms WHERE profile = NEW.name;
    END IF;
    INSERT INTO search_terms
    SELECT NEW.name, lower(NEW.name) UNION SELECT NEW.name, lower(NEW.account) WHERE NEW.account IS NOT NULL;
    RETURN NULL;
END $$;
CREATE TRIGGER profile_named AFTER INSERT OR UPDATE OF account ON profiles FOR EACH ROW
EXECUTE FUNCTION index_profile();

-- Only the states that can pile up are tallied. Leased profiles are counted when asked; the rest are available.
CREATE FUNCTION tally_profile() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO tally_changes
    SELECT 'profiles', 'all', (OLD.state IS NULL)::int - (NEW.state IS NULL)::int
    WHERE (OLD.state IS NULL) <> (NEW.state IS NULL)
    UNION ALL SELECT 'profiles', OLD.state, -1 WHERE OLD.state IN ('resume_pending', 'manual_review')
    UNION ALL SELECT 'profiles', NEW.state, 1 WHERE NEW.state IN ('resume_pending', 'manual_review');
    RETURN NULL;
END $$;
CREATE TRIGGER profile_added AFTER INSERT ON profiles FOR EACH ROW EXECUTE FUNCTION tally_profile();
CREATE TRIGGER profile_moved AFTER UPDATE OF state ON profiles FOR EACH ROW
WHEN (coalesce(OLD.state, '') = ANY ('{"", resume_pending, manual_review}')
   OR coalesce(NEW.state, '') = ANY ('{"", resume_pending, manual_review}'))
EXECUTE FUNCTION tally_profile();

-- A commit writes its incident before its events. It holds its profile's row, and touches no other profile's.
CREATE FUNCTION tally_event() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    decided incidents;
    closed reviews;
BEGIN
    IF NEW.kind = 'refused' THEN
        INSERT INTO tally_changes VALUES ('refused', '', 1);
    ELSIF NEW.kind = 'decided' THEN
        SELECT * INTO decided FROM incidents WHERE id = NEW.incident AND outcome IS NOT NULL;
        IF FOUND THEN
            INSERT INTO tally_changes VALUES ('incidents', decided.cause || ' ' || decided.outcome, 1);
            PERFORM observe('decision', decided.decided_at - decided.opened_at);
        END IF;
        IF decided.outcome = 'manual_review' AND NOT EXISTS (SELECT FROM reviews WHERE profile = NEW.profile) THEN
            INSERT INTO reviews VALUES (NEW.profile, decided.id, decided.decided_at);
            INSERT INTO tally_changes VALUES ('reviews', '', 1);
            INSERT INTO outbox (incident, due_at) VALUES (decided.id, 0);
        END IF;
    ELSE
        DELETE FROM reviews WHERE profile = NEW.profile RETURNING * INTO closed;
        IF FOUND THEN
            PERFORM observe('review', NEW.at - closed.since);
            INSERT INTO tally_changes VALUES ('reviews', '', -1);
            DELETE FROM outbox WHERE incident = closed.incident;
        END IF;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER event_noted AFTER INSERT ON events FOR EACH ROW
WHEN (NEW.kind = ANY ('{decided, verdict, refused}')) EXECUTE FUNCTION tally_event();
