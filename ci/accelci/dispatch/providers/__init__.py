"""Where leases come from: hosts and Kubernetes."""
