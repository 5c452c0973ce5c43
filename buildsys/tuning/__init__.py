"""`modelmake tune`: searches for settings with which a variant passes."""
