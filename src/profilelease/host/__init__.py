"""Everything that is specific to an operating system."""
