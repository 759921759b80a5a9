"""All five services under seeded churn and faults, with a checker. See docs/performance.md."""
