"""The workers of a cell as the loop knows them: their leases, their hosts, and when to give a host up."""
