"""`check`: from what a command did to a verdict that CI can act on."""
