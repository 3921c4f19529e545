package main

import (
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// link relays TCP on loopback with the delays of a long way, and can forget its connections as a NAT does.
type link struct {
	listener  net.Listener
	to        string
	roundTrip time.Duration

	connections atomic.Int64
	forgottenTo atomic.Int64 // connections up to this number pass nothing on
	open        sync.Map     // of net.Conn
}

func newLink(to string, roundTrip time.Duration) (*link, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	l := &link{listener: listener, to: to, roundTrip: roundTrip}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go l.relay(client, l.connections.Add(1))
		}
	}()
	return l, nil
}

func (l *link) forget() { l.forgottenTo.Store(l.connections.Load()) }

func (l *link) close() {
	_ = l.listener.Close()
	for c := range l.open.Range {
		_ = c.(net.Conn).Close()
	}
}

func (l *link) relay(client net.Conn, number int64) {
	l.open.Store(client, true)
	time.Sleep(l.roundTrip) // TCP's own handshake
	server, err := net.Dial("tcp", l.to)
	if err != nil {
		_ = client.Close()
		return
	}
	l.open.Store(server, true)
	go l.copy(server, client, number)
	l.copy(client, server, number)
}

// copy passes bytes on half a round trip after they came.
func (l *link) copy(to, from net.Conn, number int64) {
	type packet struct {
		due  time.Time
		data []byte
	}
	packets := make(chan packet, 1024)
	go func() {
		defer close(packets)
		for buffer := make([]byte, 32<<10); ; {
			n, err := from.Read(buffer)
			packets <- packet{time.Now().Add(l.roundTrip / 2), append([]byte(nil), buffer[:n]...)}
			if err != nil {
				return
			}
		}
	}()
	for p := range packets {
		time.Sleep(time.Until(p.due))
		if number > l.forgottenTo.Load() {
			_, _ = to.Write(p.data)
		}
	}
	if number > l.forgottenTo.Load() {
		_ = to.Close()
	}
}
