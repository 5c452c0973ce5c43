"""Reads finished builds back from their folders, for the report and for `modelmake diff`."""
