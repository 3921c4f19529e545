# Every user can read this file, so keep keys in rpcprobe.env.
chains:
  default:
    urls: ${RPC_URLS}
