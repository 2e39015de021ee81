"""Rules tried without a worker: `check`, `decode`, `eval`, `test`, `backtest` and `explain`."""
