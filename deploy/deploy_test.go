package deploy_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/metrics"
)

func TestEveryMetricThatIsNamedExists(t *testing.T) {
	descriptions := make(chan *prometheus.Desc, 100)
	metrics.New().Describe(descriptions)
	close(descriptions)
	name := regexp.MustCompile(`rpcrotor_\w+`)
	exists := map[string]bool{}
	for d := range descriptions {
		exists[name.FindString(d.String())] = true
	}
	for _, file := range []string{"alerts.yaml", "dashboard.json"} {
		content, err := os.ReadFile(file)
		expect.OK(t, err)
		named := name.FindAllString(string(content), -1)
		expect.Between(t, "the metrics in "+file, len(named), 5, 100)
		for _, metric := range named {
			expect.Equal(t, metric+" of "+file+" exists", exists[strings.TrimSuffix(metric, "_bucket")], true)
		}
	}
}
