// Package workerpool bounds how many tasks run at once, and shares that bound
// fairly between named lanes.
//
// A worker is a permit: a task runs on the goroutine that calls [Do], once it
// holds one. So Do never returns while its task is still running, and the
// caller always learns what the task did.
//
// A free worker goes to the waiting lane that has the fewest. Half of the
// workers are divided among the lanes as reserves that other lanes cannot
// take, so lanes whose tasks are stuck cannot starve one that is not. Where
// there are more lanes than reserves, [Lane.SetStalled] frees the workers of one that is stuck.
package workerpool
