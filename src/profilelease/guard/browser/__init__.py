"""The lease's browser: its process, its pages and its screenshots."""
