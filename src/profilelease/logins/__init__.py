"""Keeping profiles logged in. It holds leases as a worker does, so it stands above the client."""
