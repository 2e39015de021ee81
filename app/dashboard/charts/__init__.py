"""What to plot for a rule and a key."""
