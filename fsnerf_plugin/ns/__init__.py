"""All that bends to nerfstudio's commands and viewer. No other part reads the stack or the log writer's globals."""
