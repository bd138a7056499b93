"""The graph of a convolutional decoder: its operations, its importer, and what follows from it."""
