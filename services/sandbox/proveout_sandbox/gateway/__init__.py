"""The model gateway: it gives a sandbox one model API, without the key, and meters what passes."""
