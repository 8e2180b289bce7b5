"""The general latent target model."""
