"""Makes a float graph plainer, for every target and precision. Its results change only by float rounding."""
