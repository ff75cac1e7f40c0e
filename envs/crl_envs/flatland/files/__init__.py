"""Reading scenarios from Flatland's files, and keeping them in archives."""
