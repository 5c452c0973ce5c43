"""Makes a plan into doit tasks, and keeps doit's own commands truthful."""
