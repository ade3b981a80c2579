"""Safe leases on shared, logged-in browser profiles."""
