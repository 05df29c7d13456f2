"""Small tools that every other package uses: errors, text, times, files and sockets."""
