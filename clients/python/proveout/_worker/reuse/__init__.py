"""Works out what an attempt depends on."""
