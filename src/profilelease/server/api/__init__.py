"""What programs read and call: the JSON API, its description, and the metrics."""
