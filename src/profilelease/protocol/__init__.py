"""What a worker, its guard and a server say to each other, as typed records. Standard library only."""
