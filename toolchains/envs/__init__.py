"""Installs each tool into a locked environment, and runs processes there."""
