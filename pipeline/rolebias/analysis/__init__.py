"""From trials to metrics, differences, the gate and results."""
