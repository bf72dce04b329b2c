"""What the three services and the SDK share.

Each folder imports only those after it: serving, results, model_apis, matching, rpc, host, text.
"""
