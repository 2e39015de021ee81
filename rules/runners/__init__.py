"""Each kind of rule at work. Start with `base`, which holds a key's clock."""
