"""The import paths of version 0.1, as aliases. New code imports `afclaude_bridge`."""
