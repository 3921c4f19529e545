package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	_ "embed"
	"encoding/pem"
	"errors"
	"math/big"
	"net/http"
	"os"
	"strings"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/ethereum/go-ethereum/rpc"
	"github.com/gorilla/websocket"

	"github.com/rpcrotor/rpcrotor/bench/internal/viem"
	"github.com/rpcrotor/rpcrotor/provider"
)

// client runs a job, and calls started when it has warmed up. It returns errors.ErrUnsupported if it cannot do such a job.
type client func(ctx context.Context, j job, trusted *x509.Certificate, started func()) ([]call, error)

type runMessage = func(context.Context, ethereum.CallMsg) ([]byte, error)

func trusting(certificate *x509.Certificate) *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(certificate)
	return &tls.Config{RootCAs: roots}
}

func rpcrotor(ctx context.Context, j job, trusted *x509.Certificate, started func()) ([]call, error) {
	if j.Work.pays() {
		return runPayments(ctx, j, trusted, started)
	}
	c, err := provider.Dial(ctx, strings.Join(j.URLs, ","), provider.WithTLS(trusting(trusted)))
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return driver{job: j, backend: func(int) backend { return c }, atOneBlock: func(ctx context.Context) (runMessage, error) {
		snap, err := c.Snapshot(ctx, nil)
		return func(ctx context.Context, msg ethereum.CallMsg) ([]byte, error) {
			return snap.CallContract(ctx, msg, nil)
		}, err
	}}.run(ctx, started)
}

// plainEthclient has net/http's defaults, and at most 64 connections, without which it fails a burst.
func plainEthclient(ctx context.Context, j job, trusted *x509.Certificate, started func()) ([]call, error) {
	if j.Work.pays() { // it chooses no nonces
		return nil, errors.ErrUnsupported
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig, transport.MaxConnsPerHost = trusting(trusted), 64
	defer transport.CloseIdleConnections()
	if !j.InTurn {
		j.URLs = j.URLs[:1]
	}
	var clients []*ethclient.Client
	for _, url := range j.URLs {
		raw, err := rpc.DialOptions(ctx, url, rpc.WithHTTPClient(&http.Client{Transport: transport}), rpc.WithWebsocketDialer(websocket.Dialer{TLSClientConfig: trusting(trusted)}))
		if err != nil {
			return nil, err
		}
		defer raw.Close()
		clients = append(clients, ethclient.NewClient(raw))
	}
	first := clients[0]
	return driver{job: j, backend: func(i int) backend { return clients[i%len(clients)] }, atOneBlock: func(ctx context.Context) (runMessage, error) {
		head, err := first.BlockNumber(ctx)
		return func(ctx context.Context, msg ethereum.CallMsg) ([]byte, error) {
			return first.CallContract(ctx, msg, new(big.Int).SetUint64(head))
		}, err
	}}.run(ctx, started)
}

//go:embed viem.mjs
var viemScript []byte

func installViem(ctx context.Context) (client, error) {
	script, err := viem.Install[job, []call](ctx, "wan.mjs", viemScript)
	return func(ctx context.Context, j job, trusted *x509.Certificate, started func()) ([]call, error) {
		if j.Work == payout || j.Work == finality {
			return nil, errors.ErrUnsupported
		}
		file, err := os.CreateTemp("", "rpcrotor-*.pem")
		if err != nil {
			return nil, err
		}
		defer os.Remove(file.Name())
		if err := errors.Join(pem.Encode(file, &pem.Block{Type: "CERTIFICATE", Bytes: trusted.Raw}), file.Close()); err != nil {
			return nil, err
		}
		return script.Run(ctx, j, started, "NODE_EXTRA_CA_CERTS="+file.Name())
	}, err
}
