"""What a model file is, and what each target will make of it, with no project and no tool."""
