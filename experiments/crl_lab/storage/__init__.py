"""What runs keep on disk, and how every later release opens it."""
