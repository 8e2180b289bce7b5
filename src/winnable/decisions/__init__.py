"""From scores to actions: allocation, policy value and planning."""
