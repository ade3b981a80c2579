"""The rules of a profile: its registration, its copies and its past."""
