"""One fresh process per case: actor → keeper → server → case."""
