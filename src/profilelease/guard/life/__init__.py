"""A guard from its start to its end."""
