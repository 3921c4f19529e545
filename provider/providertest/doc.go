// Package providertest runs real go-ethereum nodes in this process, on one
// chain and behind loopback endpoints that can be broken while they run. Use it
// to test what your agent does when its endpoints fail.
//
//	chain := providertest.New(t, 3)
//	client, err := provider.Dial(ctx, chain.URLs())
//	chain.Endpoints[0].Set(providertest.LoseWriteReplies())
//
// Each endpoint has its own node and its own pool. [Chain.Mine] gathers the
// pools into a block, and gives that to every node that is not lagging.
//
// Importing this package links a whole node, so keep it to tests.
package providertest
