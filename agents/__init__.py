"""The Faust agents, their sinks and the runtime that makes them exact."""
