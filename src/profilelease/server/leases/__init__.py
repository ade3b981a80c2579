"""Leases for workers on other machines. The server stands in for each as the parent of an ordinary guard."""
