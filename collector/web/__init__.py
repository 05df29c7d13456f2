"""HTTP. Import it late: aiohttp takes longer to load than most commands take to run."""
