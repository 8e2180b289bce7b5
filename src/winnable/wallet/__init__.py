"""Wallet estimation with latent target models."""
