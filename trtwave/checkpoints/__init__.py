"""Reading checkpoints and their configs, whichever model they hold."""
