"""The code of the commands in this folder."""
