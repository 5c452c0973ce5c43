"""What is told about finished builds: the HTML report, the files for CI, and the difference between two builds."""
