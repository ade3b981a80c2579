"""Use cases: profiles, leasing, recovery and review."""
