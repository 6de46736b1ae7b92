"""Any Gymnasium env, behind the env contract."""
