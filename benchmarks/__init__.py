"""Speed and memory. `./doit bench` runs them all."""
