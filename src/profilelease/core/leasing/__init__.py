"""The rules of a lease: who is admitted, and what its holder may change."""
