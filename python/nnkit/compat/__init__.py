"""Other tools' interfaces, with nnkit behind them."""
