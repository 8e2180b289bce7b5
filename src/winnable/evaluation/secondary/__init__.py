"""Secondary analyses: the questions that come after the average effect, each from the same doubly robust scores."""
