"""From a sender's values to typed fields and stamps."""
