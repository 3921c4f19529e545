package endpoint

import (
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strings"

	"golang.org/x/net/publicsuffix"

	"github.com/rpcrotor/rpcrotor/internal/text"
)

// Domain is the failure domain that a URL's host suggests: its address, or the
// name that its vendor registered. Subdomains are left out, as some hold the key.
func Domain(u *url.URL) string {
	host := strings.TrimSuffix(u.Hostname(), ".")
	if _, err := netip.ParseAddr(host); err == nil {
		return host
	}
	labels := strings.Split(host, ".")
	keep := 2
	if suffix, icann := publicsuffix.PublicSuffix(host); icann {
		keep = strings.Count(suffix, ".") + 2
	}
	// Outside the public DNS, even the last labels can be a key.
	labels = labels[max(len(labels)-keep, 0):]
	if len(labels[0]) >= 20 {
		labels[0] = "*"
	}
	return text.Clean(strings.Join(labels, "."), 80)
}

// Label names the nth URL of a list, counted from 1, without any secret.
func Label(u *url.URL, n int) string {
	name := Domain(u)
	if port := u.Port(); port != "" {
		name = net.JoinHostPort(name, port)
	}
	return fmt.Sprintf("%s#%d", name, n)
}
