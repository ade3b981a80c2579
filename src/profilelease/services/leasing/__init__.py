"""Acquiring a lease, and preparing its directory."""
