"""The local fleet, and the hosts that tests need. See docs/testing.md."""
