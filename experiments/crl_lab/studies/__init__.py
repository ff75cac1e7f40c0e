"""What the scripts for the papers' tables and figures share."""
