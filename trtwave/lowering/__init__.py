"""Turns a graph into the launch table and the packed weights that the engine in `plugins/decoder` runs."""
