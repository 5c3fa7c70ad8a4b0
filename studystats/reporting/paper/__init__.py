"""What a paper needs besides its tables: the methods, a flow diagram, and a replication in R."""
