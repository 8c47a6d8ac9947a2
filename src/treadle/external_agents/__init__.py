"""Another agent as a session's model, over the Agent Client Protocol: `--model acp/NAME`."""
