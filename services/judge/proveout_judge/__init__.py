"""The judge: it grades text with a model."""
