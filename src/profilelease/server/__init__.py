"""The HTTP API, the console and remote leases."""
