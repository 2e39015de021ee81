"""One module for each example, holding its SCENARIO."""
