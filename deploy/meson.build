# Ships these files in the package, as collector/deploy.
