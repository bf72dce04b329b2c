"""The store as web pages, served over HTTP or written to a folder. It only lays out what others work out."""
