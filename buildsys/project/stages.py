"""The stages, and the names of their tasks."""

STAGE_TABLES = {"export": "export", "quantize": "converter", "compile": "compiler", "validate": "validate"}
"""The stages in order, each with the table that sets its driver."""
STAGES = tuple(STAGE_TABLES)


def task_name(stage: str, recipe: str, variant: str) -> str:
    return f"{stage}:{recipe if stage == 'export' else variant}"


def recipe_of(task: str) -> str:
    """Nothing, for a task that belongs to no one recipe."""
    return task.partition(":")[2].partition(":")[0]
