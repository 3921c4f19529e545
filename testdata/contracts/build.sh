#!/usr/bin/env bash
# Rebuilds the fixtures from Vault.sol. Needs solcjs (npm package solc) and abigen on PATH.
set -euo pipefail
cd "$(dirname "$0")"
out=$(mktemp -d)
trap 'rm -r "$out"' EXIT
solcjs --optimize --abi --bin -o "$out" Vault.sol
cp "$out/Vault_sol_Vault.abi" Vault.abi
cp "$out/Vault_sol_Vault.bin" Vault.bin
for version in v1 v2; do
  dir=../../internal/testcontract/vault$version
  mkdir -p "$dir"
  abigen $([ $version = v2 ] && echo --v2) --abi Vault.abi --bin Vault.bin --type Vault --pkg vault$version --out "$dir/vault.go"
done
