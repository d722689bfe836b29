"""The teacher: a frozen DINOv2 with a small head, which labels images offline. It needs the `teacher` extra."""
