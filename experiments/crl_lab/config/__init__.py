"""What a run is: its configuration, the names that it can use, and how settings are resolved."""
