"""`treadle acp`: Treadle as an editor's agent, over the Agent Client Protocol."""
