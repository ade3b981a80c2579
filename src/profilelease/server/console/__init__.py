"""The console's pages by subject, each with its forms. Every token may read them."""
