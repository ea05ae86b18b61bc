"""One module for each page. Handlers read the ledger only through `RequestContext.reader`."""
