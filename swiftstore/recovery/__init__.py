"""What the engine and the reader share: finding the files, the checkpoint and the log's end."""
