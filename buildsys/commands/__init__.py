"""The subcommands of `modelmake`: everything that is not a build."""
