"""What we know about Chromium and Firefox: flags, native locks and the health of a directory."""
