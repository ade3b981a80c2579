"""From a lapsed lease to its decision, and from a review to its verdict."""
