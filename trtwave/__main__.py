"""`python -m trtwave`."""

from trtwave.cli.main import command

command()
