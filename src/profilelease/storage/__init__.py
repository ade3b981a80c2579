"""Encryption, the cookie jar and snapshots."""
