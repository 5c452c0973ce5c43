"""Goes through the stages of a plan: decides what is stale, has it executed, and fills the build folder."""
