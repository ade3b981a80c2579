-- A fleet with no server has no reader to fold the changes, so about one change in a thousand does it too.
CREATE FUNCTION fold_tallies_on_change() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    PERFORM fold_tallies();
    RETURN NULL;
END $$;
CREATE TRIGGER tally_changed AFTER INSERT ON tally_changes FOR EACH ROW WHEN (random() < 0.001)
EXECUTE FUNCTION fold_tallies_on_change();

SELECT fold_tallies();
