"""`headwater init`: a first config, inferred from sample messages and then tried on them."""
