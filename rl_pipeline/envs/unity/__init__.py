"""Unity ML-Agents builds and the Editor, behind the env contract."""
