"""An agent that speaks the Agent Client Protocol (ACP) on stdio, in the sandbox."""
