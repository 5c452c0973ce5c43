"""Works out what would make a float model quantize better. It knows no format: each format describes its graph."""
