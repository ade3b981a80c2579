"""Keeping the login: cookies, site storage, and the check that it still works."""
