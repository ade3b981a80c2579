"""A leased browser in a page of the console: to watch a worker, or for a person to act. See static/live.js."""
