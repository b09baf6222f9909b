"""Speed and memory, as ratios within one run. The method is in docs/methods/performance.md."""
