"""Single-agent environments from other libraries: envpool, Gymnasium and gymnax."""
