-- The server's clock decides expiry.
CREATE FUNCTION now_s() RETURNS DOUBLE PRECISION LANGUAGE sql VOLATILE
AS $$ SELECT date_part('epoch', clock_timestamp()) $$;

CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
AS $$ BEGIN RAISE integrity_constraint_violation USING MESSAGE = TG_ARGV[0]; END $$;

-- The compare-and-swap: an update made from an old reading fails its whole commit.
CREATE TRIGGER profiles_in_turn BEFORE UPDATE ON profiles FOR EACH ROW
WHEN (NEW.version <> OLD.version + 1 OR NEW.token < OLD.token)
EXECUTE FUNCTION refuse('the profile has changed');

CREATE TRIGGER tasks_stay BEFORE UPDATE OF profile ON tasks FOR EACH ROW
EXECUTE FUNCTION refuse('a task stays with its profile');

CREATE TRIGGER decisions_stay BEFORE UPDATE ON incidents FOR EACH ROW
WHEN (OLD.outcome IS NOT NULL AND NEW.outcome IS DISTINCT FROM OLD.outcome)
EXECUTE FUNCTION refuse('an incident has one decision');

CREATE TRIGGER events_stay BEFORE UPDATE ON events FOR EACH ROW
EXECUTE FUNCTION refuse('an event is never changed');
