"""The data that passes between the stages. Import from the modules, so that a command loads only what it uses."""
