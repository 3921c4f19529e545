package workerpool_test

import (
	"context"
	"fmt"

	"github.com/rpcrotor/rpcrotor/workerpool"
)

func ExampleDo() {
	ctx := context.Background()
	pool, err := workerpool.New(workerpool.Config{Workers: 4})
	if err != nil {
		panic(err)
	}
	defer pool.Close(ctx)

	fmt.Println(workerpool.Do(ctx, pool.Lane("reads"), func(context.Context) (int, error) { return 6 * 7, nil }))
	// Output: 42 <nil>
}
