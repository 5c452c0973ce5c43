"""One folder for each model format, with the code that reads, describes, runs, repairs and rewrites it."""
