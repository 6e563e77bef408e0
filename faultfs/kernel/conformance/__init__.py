"""`faultfs conform`: holds the models to the real file systems."""
