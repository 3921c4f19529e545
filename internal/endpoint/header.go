package endpoint

import (
	"errors"
	"fmt"
	"net/http"

	"golang.org/x/net/http/httpguts"
)

// Header returns a canonical copy of an endpoint's headers. Its error quotes no value.
func Header(given http.Header) (http.Header, error) {
	header := http.Header{}
	for name, values := range given {
		if !httpguts.ValidHeaderFieldName(name) {
			return nil, errors.New("a Header name is invalid")
		}
		for _, v := range values {
			if !httpguts.ValidHeaderFieldValue(v) {
				return nil, fmt.Errorf("the value of Header %s holds a line break or a control character", name)
			}
			header.Add(name, v)
		}
	}
	return header, nil
}
