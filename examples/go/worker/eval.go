package main

import (
	"context"

	pb "example.com/evals/gen/proveout/v1"
	"google.golang.org/protobuf/proto"
)

// acronym is the eval, for one of its cases.
func acronym(ctx context.Context, t *attempt, row evalCase) error {
	turn, err := t.send(ctx, "Give the acronym of: "+row.Name)
	if err != nil {
		return err
	}

	// The worker scores this check itself.
	score := 0.0
	if turn.Reply.GetText() == row.Acronym {
		score = 1
	}
	t.check(&pb.Check{Name: "the acronym", Score: proto.Float64(score), Expected: row.Acronym, Seen: turn.Reply.GetText()})

	// The runner answers this one from the evidence.
	t.check(&pb.Check{Name: "succeeded()", Query: &pb.Check_Evidence{Evidence: &pb.EvidenceQuery{Check: &pb.EvidenceQuery_Succeeded{Succeeded: &pb.NoArguments{}}}}})
	return nil
}
