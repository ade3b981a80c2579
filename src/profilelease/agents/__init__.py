"""`profilelease mcp`: an MCP server that stands in front of one with browser tools, and takes turns on a profile."""
