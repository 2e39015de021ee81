"""`compute` and `track`: aggregates, folded into summaries or kept running over a queue."""
