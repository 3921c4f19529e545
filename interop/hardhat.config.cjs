module.exports = { networks: { hardhat: { chainId: 1337 } } }
