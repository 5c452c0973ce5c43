"""Works out a first recipe from a model and its samples, for `modelmake init`."""
