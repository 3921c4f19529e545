package failover_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"

	"github.com/rpcrotor/rpcrotor/rotation/failover"
)

func ExampleNew() {
	page, good := httptest.NewServer(says(200, "<html>One moment</html>")), httptest.NewServer(says(200, `{"gwei":3}`))
	defer page.Close()
	defer good.Close()

	transport, err := failover.New(page.URL+","+good.URL, failover.Config{Check: failover.JSON})
	if err != nil {
		panic(err)
	}
	defer transport.Close()
	resp, err := (&http.Client{Transport: transport}).Get("http://prices/gas")
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	fmt.Println(string(body))
	// Output: {"gwei":3}
}
