package main

import (
	"context"
	"strings"

	pb "example.com/evals/gen/proveout/v1"
)

// agent stands where a call to a model would. It is a script, and wrong about words such as "of".
func agent(_ context.Context, message string) (*pb.Reply, error) {
	_, name, _ := strings.Cut(message, ": ")
	var initials []rune
	for _, word := range strings.Fields(name) {
		initials = append(initials, []rune(word)[0])
	}
	return &pb.Reply{Text: strings.ToUpper(string(initials)), Status: pb.TurnStatus_TURN_STATUS_COMPLETED}, nil
}
