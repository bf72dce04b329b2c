version: v2
modules:
  - path: .
    excludes: [python]
lint:
  use: [STANDARD]
  # The services carry the names that the docs use: Runner, Worker, Sandbox and Judge.
  except: [SERVICE_SUFFIX]
breaking:
  use: [FILE]
