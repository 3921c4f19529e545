package payments

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/rpcrotor/rpcrotor/internal/endpoint"
	"github.com/rpcrotor/rpcrotor/internal/text"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
)

const (
	deliveryType = "outbox.changes"
	deliveryTime = 15 * time.Second
	// minSecretText is the length in base64 of the 24 bytes that Standard Webhooks asks for.
	minSecretText = 32
)

// Delivery is the body of a webhook's request.
type Delivery struct {
	Type      string    `json:"type" enum:"outbox.changes"`
	Timestamp time.Time `json:"timestamp" doc:"That of its last event."`
	Data      []Event   `json:"data" nullable:"false" doc:"Up to 256 events, in order."`
}

// webhook posts changes to one address of the configuration.
type webhook struct {
	// name is that of its consumer, and is stored and logged. The URL may hold a secret.
	name   string
	url    string
	signer *standardwebhooks.Webhook
}

func newWebhook(section webhookSection) (*webhook, error) {
	address, err := endpoint.Parse(section.URL)
	if err != nil {
		return nil, fmt.Errorf("its url %w", err)
	}
	if endpoint.IsWebSocket(address) {
		return nil, errors.New("its url must begin with http:// or https://")
	}
	signer, err := standardwebhooks.NewWebhook(section.Secret)
	if err != nil || len(strings.TrimPrefix(section.Secret, "whsec_")) < minSecretText {
		return nil, errors.New("its secret must be 24 random bytes or more in base64, as from: openssl rand -base64 32")
	}
	sum := sha256.Sum256([]byte(address.String()))
	name := cmp.Or(text.Clean(section.Name, 40), fmt.Sprintf("%x", sum[:6]))
	return &webhook{name: "webhook " + name, url: address.String(), signer: signer}, nil
}

// directClient follows no redirect, which would lead to an address that nobody configured.
var directClient = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

func (w *webhook) deliver(ctx context.Context, changes []outbox.Change) error {
	first, last := changes[0], changes[len(changes)-1]
	delivery := Delivery{Type: deliveryType, Timestamp: last.At.UTC()}
	for _, change := range changes {
		delivery.Data = append(delivery.Data, eventOf(change))
	}
	body, err := json.Marshal(delivery)
	if err != nil {
		return err
	}
	id, now := fmt.Sprintf("msg_%d_%d", first.Cursor, last.Cursor), time.Now()
	signature, err := w.signer.Sign(id, now, body)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, deliveryTime)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.url, bytes.NewReader(body))
	if err != nil {
		return withoutURL(err)
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set(standardwebhooks.HeaderWebhookID, id)
	request.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	request.Header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	response, err := directClient.Do(request)
	if err != nil {
		return withoutURL(err)
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the receiver answered with status %d", response.StatusCode)
	}
	return nil
}

// withoutURL drops the URL that net/http puts in its errors.
func withoutURL(err error) error {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return withURL.Err
	}
	return err
}
