// Package interop tests rpcrotor against other ecosystems' own nodes and
// clients. It is a module of its own, so that the library depends on none of them.
package interop
