"""Reading a store's files without the engine, and without changing them."""
