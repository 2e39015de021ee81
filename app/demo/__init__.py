"""What runs Headwater on one machine: the local stack, the simulator and the examples."""
