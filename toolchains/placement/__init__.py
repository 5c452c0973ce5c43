"""Where operators run: predicted from rules, or read from what a board printed."""
