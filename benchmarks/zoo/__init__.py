"""Builds trained public models as a new user would: `modelmake init`, and then `doit` with no edit."""
