"""One folder for each vendor, with all that modelmake knows of that vendor."""
