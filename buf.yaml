version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
    - COMMENT_RPC
    - COMMENT_SERVICE
  ignore_only:
    # Watch returns WatchEvent, as it does in Metropolis.
    RPC_RESPONSE_STANDARD_NAME:
      - proto/curator/v1/curator.proto
breaking:
  use:
    - FILE
