"""Censored outcomes: Kaplan-Meier by arm, and a corrected outcome for each row."""
