# The project, for `nvflare cert init` and `nvflare cert approve`. Only the study lead needs it.
name: ocufed
scheme: http
connection_security: mtls    # Ocufed accepts no other
server:
  host: server.example.org    # the DNS name at which the sites reach the server
  fed_learn_port: 8002
  admin_port: 8002
