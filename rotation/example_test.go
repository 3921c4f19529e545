package rotation_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rpcrotor/rpcrotor/rotation"
)

func ExampleDo() {
	ask := func(_ context.Context, city string) (string, rotation.Verdict) {
		if city == "Oslo" {
			return "", rotation.Verdict{Class: rotation.Server, Err: errors.New("closed")}
		}
		return "an answer from " + city, rotation.Verdict{Class: rotation.OK}
	}
	limits := rotation.Limits{Light: 10 * time.Second, Heavy: time.Minute}
	rotor, err := rotation.New(rotation.Config[string]{MaxRetries: 2, Timeout: limits, Probe: func(ctx context.Context, city string) rotation.Verdict {
		_, verdict := ask(ctx, city)
		return verdict
	}}, []rotation.Endpoint[string]{{Target: "Oslo", Name: "a", Timeout: limits}, {Target: "Lima", Name: "b", Timeout: limits}})
	if err != nil {
		panic(err)
	}
	defer rotor.Close()

	fmt.Println(rotation.Do(context.Background(), rotor, rotation.Call[string]{Kind: "read", Mode: rotation.Repeat}, ask))
	// A write that may have arrived stays where it went.
	_, err = rotation.Do(context.Background(), rotor, rotation.Call[string]{Kind: "write", Mode: rotation.Once}, ask)
	fmt.Println(err)
	// Output:
	// an answer from Lima <nil>
	// closed
}
