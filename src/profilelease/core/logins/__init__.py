"""The rules of logins: what a user may set, how a check is judged, and what follows from it."""
