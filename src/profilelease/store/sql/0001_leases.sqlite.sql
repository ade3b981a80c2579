-- The compare-and-swap: an update made from an old reading fails its whole commit.
CREATE TRIGGER profiles_in_turn BEFORE UPDATE ON profiles
WHEN NEW.version <> OLD.version + 1 OR NEW.token < OLD.token
BEGIN SELECT RAISE(ABORT, 'the profile has changed'); END;

CREATE TRIGGER tasks_stay BEFORE UPDATE OF profile ON tasks
BEGIN SELECT RAISE(ABORT, 'a task stays with its profile'); END;

CREATE TRIGGER decisions_stay BEFORE UPDATE ON incidents
WHEN OLD.outcome IS NOT NULL AND NEW.outcome IS NOT OLD.outcome
BEGIN SELECT RAISE(ABORT, 'an incident has one decision'); END;

CREATE TRIGGER events_stay BEFORE UPDATE ON events
BEGIN SELECT RAISE(ABORT, 'an event is never changed'); END;
