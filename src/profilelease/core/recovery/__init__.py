"""The rules of a recovery, from the quarantine to the verdict."""
