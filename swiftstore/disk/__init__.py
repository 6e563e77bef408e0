"""All I/O: the protocols, real files, and whole reads and writes on either."""
