"""The Faust app, the command line, the web views, the local stack and the simulator."""
