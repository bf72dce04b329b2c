"""The model vendors' APIs: where a request goes, and how its response or its refusal is read."""
