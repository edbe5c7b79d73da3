"""Recording a dataset in an environment, and writing it."""
