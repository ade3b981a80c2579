"""Users' rules: editing them, and finding those that a site needs."""
