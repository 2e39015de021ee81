"""How an edge gets its config, tries an edit, and goes back to the last good one."""
