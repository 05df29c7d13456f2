"""What is kept on disk: captures, and the post-mortems of ended processes."""
