"""A feed's config, checked and compiled."""
