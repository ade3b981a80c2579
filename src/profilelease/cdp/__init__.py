"""The Chrome DevTools Protocol, as every part speaks it. Only `connection` needs more than the standard library."""
