"""What afclaude keeps on disk while it serves requests."""
