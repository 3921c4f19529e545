// Package fleet lets replicas that share an API key share each endpoint's
// RateLimit, and its rate-limit and quota cooldowns, through Redis or Valkey.
//
//	member := fleet.Join(redis.NewClient(options), client.RPC, zerolog.Nop())
//	defer member.Leave()
//
// No call waits for the server. Five times a second a member says what it wants,
// and is given a rate to hold itself to. The server keeps only a hash of each
// URL, and every key expires. While it is down, each member takes an even share.
package fleet
