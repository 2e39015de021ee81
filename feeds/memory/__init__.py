"""What the feeds remember from one batch to the next, and how that is stored."""
