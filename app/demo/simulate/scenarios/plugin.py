"""The pumps of `scoring`, which this example judges with a plugin."""

from app.demo.simulate.scenarios.scoring import SCENARIO

__all__ = ["SCENARIO"]
