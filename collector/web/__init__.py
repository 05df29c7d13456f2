"""The daemon's HTTP server.

Import it only when it is needed: aiohttp takes longer to load than most commands take to run.
"""
