"""Stated limits, all above real use. Input past one is refused before any work is done on it."""

MAX_COLUMNS = 10_000
MAX_ARMS = 50
MAX_OUTCOME_CLASSES = 30
MAX_CATEGORIES = 100_000
MAX_CELL_CHARACTERS = 100_000
MAX_MODEL_BYTES = 2 * 1024**3
MIN_ARM_ROWS = 5
MAX_CLUSTER_ROWS = 4_000_000_000
