"""Tables and experiments in partitions: what counts of all rows say of them, and bounded samples."""
