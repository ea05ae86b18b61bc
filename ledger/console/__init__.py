"""The web console: a JSON API over one continuously updated replica, and the pages that use it."""
