"""The checks of a study's design: what would make its answer wrong, and the remedy."""
