"""Registering profiles, and looking after their directories."""
