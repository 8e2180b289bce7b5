"""Wallets in money."""
