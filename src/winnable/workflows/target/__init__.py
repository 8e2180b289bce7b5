"""The job of `winnable target`. Start at job.py."""
