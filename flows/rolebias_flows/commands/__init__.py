"""Every click command in these modules is one of `rolebias`. Each imports what is heavy when it runs."""
