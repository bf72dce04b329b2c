"""How the command line and `Client` reach the services, embedded or remote."""
