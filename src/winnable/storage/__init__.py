"""The model file, and writing any output whole or not at all."""
