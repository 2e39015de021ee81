"""Dead letters: finding them, grouping them and routing them again."""
