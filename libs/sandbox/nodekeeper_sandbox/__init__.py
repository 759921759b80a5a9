"""A real control plane on loopback, with simulated kubelets: for tests, demo and benchmarks."""
