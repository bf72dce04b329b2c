"""The store as web pages: served over HTTP, or written to a folder."""
