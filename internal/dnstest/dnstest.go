// Package dnstest is a name server for tests. It knows only SRV records.
package dnstest

import (
	"net"
	"strings"
	"sync"

	"golang.org/x/net/dns/dnsmessage"
)

// A Server answers on one socket, until that is closed.
type Server struct{ records sync.Map }

// Serve starts a server with no records.
func Serve(conn net.PacketConn) *Server {
	s := &Server{}
	go func() {
		for packet := make([]byte, 1500); ; {
			n, from, err := conn.ReadFrom(packet)
			if err != nil {
				return
			}
			var message dnsmessage.Message
			if message.Unpack(packet[:n]) != nil || len(message.Questions) != 1 {
				continue
			}
			if answer, err := s.answer(message.ID, message.Questions[0]); err == nil {
				_, _ = conn.WriteTo(answer, from) // the client asks again
			}
		}
	}()
	return s
}

// Set replaces the records of a name.
func (s *Server) Set(name string, records ...net.SRV) { s.records.Store(name, records) }

func (s *Server) answer(id uint16, question dnsmessage.Question) ([]byte, error) {
	message := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: id, Response: true, Authoritative: true, RCode: dnsmessage.RCodeNameError},
		Questions: []dnsmessage.Question{question},
	}
	if records, ok := s.records.Load(strings.TrimSuffix(question.Name.String(), ".")); ok {
		message.RCode = dnsmessage.RCodeSuccess
		for _, record := range records.([]net.SRV) {
			message.Answers = append(message.Answers, dnsmessage.Resource{
				Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET},
				Body:   &dnsmessage.SRVResource{Port: record.Port, Target: dnsmessage.MustNewName(record.Target + ".")},
			})
		}
	}
	return message.Pack()
}
