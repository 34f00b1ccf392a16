"""Turns the virtual device on in every Python process that has this folder on its path."""

import virtual_device

virtual_device.install()
