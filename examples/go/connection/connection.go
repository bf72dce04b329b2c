// Package connection reaches a proveout runner, with the variables that the command line reads.
package connection

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	pb "example.com/evals/gen/proveout/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
)

// The most that a runner sends in one message. gRPC's own limit is 4 MiB.
const largestMessage = 288 << 20

// Dial connects to PROVEOUT_RUNNER_ADDRESS. Calls that are made with the returned context carry the token.
func Dial() (*grpc.ClientConn, context.Context, error) {
	address := os.Getenv("PROVEOUT_RUNNER_ADDRESS")
	if address == "" {
		address = "127.0.0.1:7701"
	}
	transport := grpc.WithInsecure()
	if strings.HasPrefix(address, "grpcs://") {
		address = strings.TrimPrefix(address, "grpcs://")
		trust, err := authorities(os.Getenv("PROVEOUT_TLS_CA"))
		if err != nil {
			return nil, nil, err
		}
		transport = grpc.WithTransportCredentials(trust)
	}
	ctx := context.Background()
	// While a token is being changed the variable lists several, and a client sends the first.
	token, _, _ := strings.Cut(os.Getenv("PROVEOUT_TOKEN"), ",")
	if token == "" {
		token = ownToken(address)
	}
	if token = strings.TrimSpace(token); token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
	}
	conn, err := grpc.Dial(address, transport, grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(largestMessage)))
	return conn, ctx, err
}

// ownToken is what a runner on loopback takes if it was given none. No other host is sent it.
func ownToken(address string) string {
	host, _, _ := net.SplitHostPort(address)
	if host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return ""
	}
	state := os.Getenv("XDG_STATE_HOME")
	if state == "" {
		state = filepath.Join(os.Getenv("HOME"), ".local", "state")
	}
	// Without the file, the runner's refusal says what to do.
	token, _ := os.ReadFile(filepath.Join(state, "proveout", "token"))
	return string(token)
}

func authorities(file string) (credentials.TransportCredentials, error) {
	if file == "" {
		return credentials.NewTLS(&tls.Config{}), nil
	}
	return credentials.NewClientTLSFromFile(file, "")
}

// Explain replaces a failed call's error with the runner's own, which has a stable code.
func Explain(err error, trailer metadata.MD) error {
	var said pb.Error
	for _, value := range trailer.Get("proveout-error-bin") {
		if proto.Unmarshal([]byte(value), &said) == nil {
			return errors.New(Describe(&said))
		}
	}
	return err
}

// Describe quotes the message, since it may hold an agent's words.
func Describe(said *pb.Error) string {
	return fmt.Sprintf("%s: %q", said.Code, said.Message)
}
