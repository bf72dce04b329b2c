"""The connection to the services, embedded or remote."""
