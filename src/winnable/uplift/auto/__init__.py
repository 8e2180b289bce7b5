"""The default model: candidates for the effect, blended by how they do on held-out rows."""
