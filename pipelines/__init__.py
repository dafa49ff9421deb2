"""The shipped recipes: a folder a task, a YAML file an experiment."""
