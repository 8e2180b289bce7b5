"""Regressions on any `Objective`, each fitted without every fold in turn and then on all rows."""
