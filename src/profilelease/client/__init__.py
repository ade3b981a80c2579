"""What runs inside a worker: it starts a guard and talks to it."""
