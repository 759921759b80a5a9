"""Speed and size, as ratios to baselines taken in the same run. See docs/performance.md."""
